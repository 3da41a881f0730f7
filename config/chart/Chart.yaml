apiVersion: v2
name: podtide
description: A pluggable autoscaler for Knative that keeps working pods through scale-downs, evictions and rollouts
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [knative, autoscaling, scale-to-zero]
