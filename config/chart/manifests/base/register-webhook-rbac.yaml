# Apart from the controller's account, because plugins run under that one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: register-webhook
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtide-register-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [podtide]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtide-register-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podtide-register-webhook
subjects:
  - kind: ServiceAccount
    name: register-webhook
    namespace: podtide-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtide-register-webhook
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podtide-webhook, podtide-metrics]
    verbs: [get, patch]
  - apiGroups: [batch]
    resources: [jobs]
    resourceNames: [register-webhook]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtide-register-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podtide-register-webhook
subjects:
  - kind: ServiceAccount
    name: register-webhook
    namespace: podtide-system
