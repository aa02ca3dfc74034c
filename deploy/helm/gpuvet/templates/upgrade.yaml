{{- /*
Helm installs crds/ and never upgrades it. Nor can templates take over CRDs that were installed so. A Job applies
them instead, before Helm writes an object that may need a new field. Its account lasts only as long as it does.
*/}}
{{- define "gpuvet.rules.upgrade" }}
{{- $names := list }}
{{- range .Files.Glob "crds/*.yaml" }}{{ $names = append $names (toString . | fromYaml).metadata.name }}{{ end }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: {{ toJson $names }}, verbs: [get, create, patch]}
{{- if include "gpuvet.hooksOwnValidation" . }}
- {apiGroups: [gpuvet.dev], resources: [gpuvalidations], resourceNames: [default], verbs: [get, create, patch, delete]}
{{- end }}
{{- end }}

{{- if dig "upgradeHook" "enabled" true .Values.AsMap }}
{{- $arguments := list "apply-chart" (print "--namespace=" .Release.Namespace) (print "--release=" .Release.Name) }}
{{- $events := list }}
{{- range .Files.Glob "crds/*.yaml" }}
  {{- $crd := toString . | fromYaml }}
  {{- $arguments = append $arguments (print "--crd=" (toJson $crd)) }}
  {{- /* At an install, Helm has created the missing ones by now, and an earlier release may have left others. */}}
  {{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
  {{- if and (or $live $.Release.IsUpgrade) (ne (dig "spec" "versions" list $live | toJson) (toJson $crd.spec.versions)) }}
    {{- $events = list "pre-install" "pre-upgrade" }}
  {{- end }}
{{- end }}
{{- if include "gpuvet.hooksOwnValidation" . }}
  {{- $wanted := print "--validation=" (include "gpuvet.hookedValidation" . | fromYaml | toJson) }}
  {{- $arguments = append $arguments (ternary $wanted "--no-validation" .Values.defaultValidation.enabled) }}
  {{- $events = concat $events (list "pre-upgrade" "pre-rollback") }}
  {{- if include "gpuvet.validationExists" . }}{{ $events = append $events "pre-install" }}{{ end }}
{{- end }}
{{- if $events }}
{{- $hook := dict "root" . "component" "upgrade" "events" (uniq $events | join ",") "arguments" $arguments "keepFailedFor" 3600 }}
{{- $name := include "gpuvet.hook.name" $hook }}
{{ include "gpuvet.hook" $hook }}
---
{{ include "gpuvet.grant" (dict "root" . "name" $name "account" $name "namespace" "" "rules" "gpuvet.rules.upgrade" "annotations" (include "gpuvet.hook.annotations" $hook | fromYaml)) }}
{{- end }}
{{- end }}
