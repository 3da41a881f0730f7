# For the Prometheus operator. Without it, scrape port 9090 of podtide's pods.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: podtide}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podtide}
  podMetricsEndpoints:
    - port: admin
      # Otherwise the pod's own namespace would replace the label that names a revision's.
      honorLabels: true
      # Without the token, the series of revisions, sources and budgets are left out.
      authorization:
        credentials: {name: podtide-metrics, key: token}
