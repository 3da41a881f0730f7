apiVersion: v1
kind: ServiceAccount
metadata:
  name: activator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podtide-activator
rules:
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers]
    verbs: [list, watch]
  # The activator reads a pod again when a PodAutoscaler comes to name that pod's Deployment.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podtide-activator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podtide-activator
subjects:
  - kind: ServiceAccount
    name: activator
    namespace: podtide-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podtide-activator
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # The tables of the revisions' ports.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podtide-activator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podtide-activator
subjects:
  - kind: ServiceAccount
    name: activator
    namespace: podtide-system
