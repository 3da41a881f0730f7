# "knative" beside Knative Serving. "standalone" on a cluster without it, which adds the PodAutoscaler CRD.
mode: knative
knativeNamespace: knative-serving

image:
  # Required, such as registry.example.com/podtide.
  repository: ""
  # By default, the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # The names of Secrets in podtide-system.
  pullSecrets: []

# The install and uninstall Jobs get the controller's nodeSelector and tolerations.
controller:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 384Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  # Each kind given here replaces the default of that kind. By default, replicas prefer different nodes.
  affinity: {}
  # These replace the default, by which replicas prefer different zones.
  topologySpreadConstraints: []
  # The chart creates the class "podtide" if either service names it. Give a class of your own, or "" for none.
  priorityClassName: podtide
  podAnnotations: {}
  # For a cloud identity, as in {eks.amazonaws.com/role-arn: ARN} for a source of kind sqs.
  serviceAccountAnnotations: {}
  env: []

activator:
  # The bounds of its HorizontalPodAutoscaler.
  minReplicas: 2
  maxReplicas: 20
  resources:
    requests: {cpu: 100m, memory: 160Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: podtide
  podAnnotations: {}
  env: []

# Each of these becomes a ConfigMap, unless it is empty. Write an entry as YAML or as text.
# podtide-config, as in {eviction-ceiling: 4h}.
config: {}
# config-autoscaler, in standalone mode only. Beside Knative, podtide reads Knative's own.
autoscaler: {}
# podtide-profiles, as in {batch: {scorers: [oldest]}}.
profiles: {}
# podtide-sources, as in {jobs: {kind: redis, url: "redis://redis.shop", namespaces: [shop]}}.
sources: {}
# podtide-budgets, as in {gpus: {resource: nvidia.com/gpu, limit: 8, namespaces: [llm]}}.
budgets: {}
# podtide-plugins. A key is a module's name, as in --set-file plugins.open_jobs=plugins/open_jobs.py.
plugins: {}

monitoring:
  # These two need the Prometheus operator. Give them the labels that your Prometheus selects.
  podMonitor: {enabled: false, labels: {}}
  alerts: {enabled: false, labels: {}}
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
