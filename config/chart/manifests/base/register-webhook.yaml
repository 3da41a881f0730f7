apiVersion: batch/v1
kind: Job
metadata:
  name: register-webhook
spec:
  # A Job cannot be edited, so it goes once it has succeeded, and the next apply makes a new one with its own image.
  ttlSecondsAfterFinished: 0
  # The Job never gives up, since a failed Job would be deleted too, along with the log that says why.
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
          command: [podtide, register-webhook]
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
