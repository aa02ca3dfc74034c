{{- define "gpuvet.name" -}}
{{- ternary .Release.Name (printf "%s-gpuvet" .Release.Name) (contains "gpuvet" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "gpuvet.selector" -}}
app.kubernetes.io/name: gpuvet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "gpuvet.labels" -}}
{{ include "gpuvet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "gpuvet.image" -}}
{{- $repository := required "image.repository is not set. No gpuvet image is published: build one with `docker build -f deploy/Dockerfile -t REGISTRY/gpuvet:TAG .`, push it, and install with --set image.repository=REGISTRY/gpuvet --set image.tag=TAG" .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/* A Role or ClusterRole and its binding to the operator. Takes root, name, namespace (or "") and rules. */}}
{{- define "gpuvet.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (ne .namespace "") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "gpuvet.labels" .root | nindent 4 }}
rules: {{- include .rules .root | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "gpuvet.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "gpuvet.name" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end -}}
