{{- if .Values.defaultValidation.enabled }}
apiVersion: gpuvet.dev/v1alpha1
kind: GpuValidation
metadata:
  name: default
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec: {{ .Values.defaultValidation.spec | default dict | toJson }}
{{- end }}
