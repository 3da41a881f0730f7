# To keep Knative's garbage collector from a revision whose pods may be working.
- op: add
  path: /rules/-
  value: {apiGroups: [serving.knative.dev], resources: [revisions], verbs: [list, watch, patch]}
# To move a live revision between the stock class and podtide.
- op: add
  path: /rules/-
  value: {apiGroups: [networking.internal.knative.dev], resources: [serverlessservices], verbs: [get, delete]}
- op: add
  path: /rules/-
  value: {apiGroups: [autoscaling.internal.knative.dev], resources: [metrics], verbs: [delete]}
# OwnerReferencesPermissionEnforcement asks for this before a Service is handed back to its ServerlessService.
- op: add
  path: /rules/-
  value: {apiGroups: [networking.internal.knative.dev], resources: [serverlessservices/finalizers], verbs: [update]}
