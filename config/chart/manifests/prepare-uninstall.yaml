# Only the chart uses these, as hooks of `helm uninstall`. `make uninstall` runs the same command itself.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prepare-uninstall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtide-prepare-uninstall
rules:
  - {apiGroups: [autoscaling.internal.knative.dev], resources: [podautoscalers], verbs: [list]}
  - {apiGroups: [serving.knative.dev], resources: [revisions], verbs: [list]}
  - {apiGroups: [""], resources: [services, pods], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [config-autoscaler], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [podtide]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtide-prepare-uninstall
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podtide-prepare-uninstall}
subjects: [{kind: ServiceAccount, name: prepare-uninstall, namespace: podtide-system}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare-uninstall
spec:
  # A refusal is final, and the pod stays so that its log can say why.
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podtide
        podtide.dev/component: prepare-uninstall
    spec:
      serviceAccountName: prepare-uninstall
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prepare-uninstall
          image: podtide
          command: [podtide, prepare-uninstall, --in-cluster]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
