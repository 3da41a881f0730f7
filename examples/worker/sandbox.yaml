# For the sandbox: see docs/tasks/queue-worker.md. service.yaml is the same worker on Knative.
apiVersion: autoscaling.internal.knative.dev/v1alpha1
kind: PodAutoscaler
metadata:
  name: worker
  annotations:
    autoscaling.knative.dev/class: podtide
    autoscaling.knative.dev/window: 15s
    podtide.dev/profile: worker
    podtide.dev/policy: |
      signals:
        waiting: {source: jobs-redis, list: jobs}
      recommenders: [{use: signal, name: waiting, target: 2}]
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 0
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      containers:
        - name: app
          image: python:3.13-slim
          command: [python, /app/worker.py]
          env: [{name: SLOTS, value: "2"}, {name: PYTHONPATH, value: /packages}]
          envFrom: [{configMapRef: {name: worker-env}}]
          ports: [{containerPort: 8080}]
          readinessProbe: {tcpSocket: {port: 8080}}
          volumeMounts: [{name: app, mountPath: /app}, {name: sdk, mountPath: /packages/podtide_app}]
      volumes: [{name: app, configMap: {name: worker}}, {name: sdk, configMap: {name: podtide-app}}]
