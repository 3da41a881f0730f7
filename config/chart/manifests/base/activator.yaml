apiVersion: apps/v1
kind: Deployment
metadata:
  name: activator
spec:
  # No `replicas`: the HorizontalPodAutoscaler owns the count, and applying this again must not lower it.
  # The new pod is ready before the old one starts to drain.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      podtide.dev/component: activator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podtide
        podtide.dev/component: activator
    spec:
      serviceAccountName: activator
      enableServiceLinks: false
      priorityClassName: podtide
      # Both rules are preferences, so one node will do. They leave out the pods that an update is about to remove.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {podtide.dev/component: activator}}
          matchLabelKeys: [pod-template-hash]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {podtide.dev/component: activator}}
                matchLabelKeys: [pod-template-hash]
      # 45 s for ingresses to stop sending requests, and Knative's longest time-out of 600 s for the last of them.
      terminationGracePeriodSeconds: 660
      # No user or group is named, since OpenShift assigns them. Elsewhere the image's own apply.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: activator
          image: podtide
          imagePullPolicy: IfNotPresent
          command: [podtide-activator]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: MEMORY_LIMIT_BYTES
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            # A key passes through a temporary file as it is loaded, and nothing else here can be written.
            - {name: TMPDIR, value: /dev/shm}
          ports:
            - {name: http1, containerPort: 8012}
            - {name: h2c, containerPort: 8013}
            - {name: https, containerPort: 8112}
            - {name: admin, containerPort: 9090}
          # Ten minutes to start on a slow node, before the liveness probe applies.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 160Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: link-token, mountPath: /var/run/secrets/podtide, readOnly: true}
      volumes:
        - name: link-token
          projected:
            sources:
              - serviceAccountToken: {path: link-token, audience: podtide-link, expirationSeconds: 3600}
              - secret: {name: podtide-metrics, optional: true, items: [{key: token, path: metrics-token}]}
