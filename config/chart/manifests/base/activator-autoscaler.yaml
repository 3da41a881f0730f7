apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: activator
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: activator}
  minReplicas: 2
  maxReplicas: 20
  # An activator can use one core and no more, so the target is half a core, whatever it requests.
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: AverageValue, averageValue: 500m}}
  # Each activator that goes moves its revisions' addresses and queues.
  behavior:
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
