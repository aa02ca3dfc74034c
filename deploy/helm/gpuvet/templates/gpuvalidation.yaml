{{- $crd := .Files.Get "crds/gpuvalidations.yaml" | fromYaml }}
{{- $schema := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- include "gpuvet.checkFieldNames" (dict "schema" $schema "value" .Values.defaultValidation.spec "path" "defaultValidation.spec") }}
{{- if .Values.defaultValidation.enabled }}
apiVersion: gpuvet.dev/v1alpha1
kind: GpuValidation
metadata:
  name: default
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec: {{ .Values.defaultValidation.spec | default dict | toJson }}
{{- end }}
