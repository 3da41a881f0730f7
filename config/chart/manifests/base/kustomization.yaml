apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: podtide-system
labels:
  - pairs:
      app.kubernetes.io/name: podtide
resources:
  - namespace.yaml
  - priority-class.yaml
  - controller-rbac.yaml
  - controller.yaml
  - last-good.yaml
  - webhook.yaml
  - register-webhook-rbac.yaml
  - register-webhook.yaml
  - activator-rbac.yaml
  - activator.yaml
  - activator-autoscaler.yaml
  - disruption-budgets.yaml
  - network-policies.yaml
