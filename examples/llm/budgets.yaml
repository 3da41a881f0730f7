apiVersion: v1
kind: ConfigMap
metadata:
  name: podtide-budgets
  namespace: podtide-system
data:
  gpus: |
    limit: 8
    resource: nvidia.com/gpu
    namespaces: [default, ml-*]
    max-priority: {default: 10, ml-*: 0}
