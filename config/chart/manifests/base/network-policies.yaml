apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: controller
spec:
  podSelector:
    matchLabels:
      podtide.dev/component: controller
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              podtide.dev/component: activator
      ports: [{port: 8444}]
    # No selector can name the API server on every cluster. The webhook's secret path keeps other callers out.
    - ports: [{port: 8443}]
    # Health and metrics.
    - ports: [{port: 9090}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: activator
spec:
  podSelector:
    matchLabels:
      podtide.dev/component: activator
  policyTypes: [Ingress]
  # Ingresses differ from cluster to cluster, so requests may come from anywhere.
  ingress:
    - ports: [{port: 8012}, {port: 8013}, {port: 8112}, {port: 9090}]
    # Without Knative, each revision has one of these.
    - ports: [{port: 10000, endPort: 32399}]
