# To move a live revision between the stock class and podtide.
- op: add
  path: /rules/-
  value: {apiGroups: [autoscaling.internal.knative.dev], resources: [podautoscalers], verbs: [get]}
- op: add
  path: /rules/-
  value: {apiGroups: [networking.internal.knative.dev], resources: [serverlessservices], verbs: [get, delete]}
- op: add
  path: /rules/-
  value: {apiGroups: [autoscaling.internal.knative.dev], resources: [metrics], verbs: [delete]}
- op: add
  path: /rules/-
  value: {apiGroups: [""], resources: [services], verbs: [delete]}
# Some clusters ask for this before Endpoints may list pod addresses.
- op: add
  path: /rules/-
  value: {apiGroups: [""], resources: [endpoints/restricted], verbs: [create]}
