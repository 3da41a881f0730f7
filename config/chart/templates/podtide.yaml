{{- range $path, $_ := .Files.Glob (printf "manifests/{base,%s}/*.yaml" .Values.mode) -}}
{{- /* Helm makes the namespace itself, and the *-rights files are patches. */ -}}
{{- if not (or (hasSuffix "/namespace.yaml" $path) (hasSuffix "-rights.yaml" $path)) -}}
{{- range (include "podtide.parse" (list $ ($.Files.Get $path)) | fromJson).items -}}
  {{- $object := . -}}
  {{- if eq .kind "Deployment" -}}
    {{- include "podtide.setDeployment" (list $ .) -}}
  {{- else if and (eq .kind "ServiceAccount") (eq .metadata.name "controller") -}}
    {{- with $.Values.controller.serviceAccountAnnotations }}{{ $_ := set $object.metadata "annotations" . }}{{ end -}}
  {{- else if eq .kind "Job" -}}
    {{- include "podtide.setHookJob" (list $ . "post-install,post-upgrade,post-rollback") -}}
  {{- else if eq .kind "HorizontalPodAutoscaler" -}}
    {{- $_ := mergeOverwrite .spec (pick $.Values.activator "minReplicas" "maxReplicas") -}}
  {{- else if eq .kind "ClusterRole" -}}
    {{- with $.Files.Get (printf "manifests/%s/%s-rights.yaml" $.Values.mode (trimPrefix "podtide-" .metadata.name)) -}}
      {{- range fromYamlArray . }}{{ $_ := set $object "rules" (append $object.rules .value) }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- if or (ne .kind "PriorityClass") (has .metadata.name (list $.Values.controller.priorityClassName $.Values.activator.priorityClassName)) -}}
    {{- include "podtide.print" (list $ .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
