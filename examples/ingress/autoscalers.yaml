# One object for each app in shop.yaml. The window and the time-out are short only so that the task is quick.
apiVersion: autoscaling.internal.knative.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: shop
  annotations:
    autoscaling.knative.dev/class: podtide
    podtide.dev/service: shop
    autoscaling.knative.dev/window: 6s
    podtide.dev/timeout: 30s
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
---
apiVersion: autoscaling.internal.knative.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: api
  annotations:
    autoscaling.knative.dev/class: podtide
    podtide.dev/service: api
    autoscaling.knative.dev/window: 6s
    podtide.dev/timeout: 30s
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
