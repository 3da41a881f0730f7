apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      podtide.dev/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podtide
        podtide.dev/component: controller
    spec:
      serviceAccountName: controller
      enableServiceLinks: false
      priorityClassName: podtide
      # Both rules are preferences, so one node will do. They leave out the pods that an update is about to remove.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {podtide.dev/component: controller}}
          matchLabelKeys: [pod-template-hash]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {podtide.dev/component: controller}}
                matchLabelKeys: [pod-template-hash]
      # No user or group is named, since OpenShift assigns them. Elsewhere the image's own apply.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: podtide
          imagePullPolicy: IfNotPresent
          command: [podtide, controller]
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
            - {name: link-tls, containerPort: 8444}
            - {name: webhook, containerPort: 8443}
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
          # Enough for 10,000 revisions. On a busy node the request is all the CPU that the webhook has to answer in time.
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: plugins, mountPath: /etc/podtide/plugins, readOnly: true}
            - {name: metrics-token, mountPath: /var/run/secrets/podtide, readOnly: true}
      volumes:
        - name: metrics-token
          secret: {secretName: podtide-metrics, optional: true, items: [{key: token, path: metrics-token}]}
        - name: plugins
          configMap: {name: podtide-plugins, optional: true}
