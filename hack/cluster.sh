# Sourced by the scripts beside it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is not on PATH. Install it: $2"
}

need_kubectl() {
  need kubectl https://kubernetes.io/docs/tasks/tools/
}

# The cluster decides, since the standalone overlay would replace or delete Knative's own CRD.
choose_overlay() {
  local knative
  need_kubectl
  knative=$(kubectl get crd revisions.serving.knative.dev --ignore-not-found -o name) ||
    fail "Cannot read the cluster. Check KUBECONFIG and \`kubectl config current-context\`."
  if [ -n "$knative" ]; then overlay=knative; else overlay=standalone; fi
}
