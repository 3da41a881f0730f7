apiVersion: v1
kind: Namespace
metadata:
  name: podtide-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
    # No installer may delete the namespace: it also holds users' Secrets and settings, and the controllers' records.
    podtide.dev/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
