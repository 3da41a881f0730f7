# Not system-cluster-critical, which needs a quota on GKE, and whose pods preempt others.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: podtide
description: podtide's controllers and activators, which must outlast the pods that they protect and route to.
# The highest that is not reserved for the system.
value: 1000000000
# Preemption asks no webhook, so it would end a pod in the middle of its work.
preemptionPolicy: Never
