"""The sample app. Users start it as `python -m autoscaler.demo.workload`, so it keeps that name."""
