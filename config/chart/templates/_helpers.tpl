{{/*
The templates read the files in manifests/, which Kustomize uses too, and change only what a value sets.
*/}}

{{- define "podtide.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "image.repository is empty; set an image that the cluster can pull, as in --set image.repository=registry.example.com/podtide" $image.repository -}}
{{- if $image.digest -}}
{{ $repository }}@{{ $image.digest }}
{{- else -}}
{{ $repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/* Takes the root and a file's text. Gives {items: its objects}, as JSON. */}}
{{- define "podtide.parse" -}}
{{- $root := index . 0 -}}
{{- $items := list -}}
{{- range index . 1 | replace "\r\n" "\n" | replace "knative-serving" $root.Values.knativeNamespace | splitList "\n---\n" -}}
{{- $items = append $items (fromYaml .) -}}
{{- end -}}
{{- toJson (dict "items" $items) -}}
{{- end -}}

{{/* Takes the root and an object. Prints the object with its namespace and labels. */}}
{{- define "podtide.print" -}}
{{- $root := index . 0 -}}
{{- $object := index . 1 -}}
{{- if not (has $object.kind (list "ClusterRole" "ClusterRoleBinding" "CustomResourceDefinition" "PriorityClass" "ValidatingAdmissionPolicy" "ValidatingAdmissionPolicyBinding" "ValidatingWebhookConfiguration")) -}}
{{- $_ := set $object.metadata "namespace" ($object.metadata.namespace | default $root.Release.Namespace) -}}
{{- end -}}
{{- $labels := dict "app.kubernetes.io/name" "podtide" "app.kubernetes.io/instance" $root.Release.Name "app.kubernetes.io/managed-by" $root.Release.Service "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $object.metadata "labels" (merge (dict) ($object.metadata.labels | default dict) $labels) }}
---
{{ toYaml $object }}
{{ end -}}

{{/* Takes the root, a Deployment or a Job, and the values to copy into its pod's spec. */}}
{{- define "podtide.setPod" -}}
{{- $root := index . 0 -}}
{{- $pod := (index . 1).spec.template.spec -}}
{{- $container := first $pod.containers -}}
{{- $_ := set $container "image" (include "podtide.image" $root) -}}
{{- $_ := set $container "imagePullPolicy" $root.Values.image.pullPolicy -}}
{{- range $root.Values.image.pullSecrets -}}
{{- $_ := set $pod "imagePullSecrets" (append ($pod.imagePullSecrets | default list) (dict "name" .)) -}}
{{- end -}}
{{- range $key, $value := index . 2 -}}
{{- if $value }}{{ $_ := set $pod $key $value }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Takes the root and a Deployment. */}}
{{- define "podtide.setDeployment" -}}
{{- $root := index . 0 -}}
{{- $deployment := index . 1 -}}
{{- $values := get $root.Values $deployment.metadata.name -}}
{{- $template := $deployment.spec.template -}}
{{- $container := first $template.spec.containers -}}
{{- $_ := unset $template.spec "priorityClassName" -}}
{{- include "podtide.setPod" (list $root $deployment (pick $values "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName")) -}}
{{- range $kind, $rules := $values.affinity }}{{ $_ := set $template.spec.affinity $kind $rules }}{{ end -}}
{{- with $values.podAnnotations }}{{ $_ := set $template.metadata "annotations" . }}{{ end -}}
{{- with $values.replicas }}{{ $_ := set $deployment.spec "replicas" . }}{{ end -}}
{{- $_ := set $container "resources" $values.resources -}}
{{- $_ := set $container "env" (concat $container.env ($values.env | default list)) -}}
{{- if eq $root.Values.mode "knative" -}}
{{- $_ := set $container "args" (list (print "--config-namespace=" $root.Values.knativeNamespace)) -}}
{{- end -}}
{{- end -}}

{{/* Takes the root, a Job, and the events that run it. Helm deletes it once it has succeeded. */}}
{{- define "podtide.setHookJob" -}}
{{- $root := index . 0 -}}
{{- $job := index . 1 -}}
{{- include "podtide.setPod" (list $root $job (pick $root.Values.controller "nodeSelector" "tolerations")) -}}
{{- $_ := set $job.metadata "annotations" (dict "helm.sh/hook" (index . 2) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" "helm.sh/hook-weight" "1") -}}
{{- end -}}
