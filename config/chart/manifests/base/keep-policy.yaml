# kubectl has no annotation that keeps an object from `delete -k` or `apply --prune`, so the API server refuses instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podtide-keep
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: podtide.dev/keep, operator: Exists}]
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [namespaces]
        resourceNames: [podtide-system]
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [customresourcedefinitions]
        resourceNames: [podautoscalers.autoscaling.internal.knative.dev]
  validations:
    - expression: "false"
      reason: Forbidden
      message: >-
        it is kept, since your own objects would be deleted with it. To delete it anyway, remove its label
        podtide.dev/keep. Do not repeat a `kubectl delete -k`: it has also deleted this policy.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podtide-keep
spec:
  policyName: podtide-keep
  validationActions: [Deny]
