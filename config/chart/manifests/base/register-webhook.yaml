# A Job cannot be edited, so a new image needs a new Job. With a TTL here, Argo CD and Flux would make it again and again.
# They replace it by these annotations. kubectl cannot, so a Job that kubectl made gives itself a TTL as it succeeds.
apiVersion: batch/v1
kind: Job
metadata:
  name: register-webhook
  annotations:
    # Not PostSync, which never comes while any object is unhealthy, such as an HPA with no metrics server.
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
    kustomize.toolkit.fluxcd.io/force: enabled
spec:
  # The Job never gives up, since nothing else would register the webhook.
  backoffLimit: 1000000
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podtide
        podtide.dev/component: register-webhook
    spec:
      serviceAccountName: register-webhook
      restartPolicy: OnFailure
      enableServiceLinks: false
      # No user or group is named, since OpenShift assigns them. Elsewhere the image's own apply.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: register-webhook
          image: podtide
          imagePullPolicy: IfNotPresent
          command: [podtide, register-webhook, --job=register-webhook]
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
