{{- define "gpuvet.rules.cleanup.cluster" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list{{ if include "gpuvet.gating" . }}, patch{{ end }}]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [gpuvet.dev], resources: [gpuvalidations], verbs: [list]}
- {apiGroups: [gpuvet.dev], resources: [gpuvalidations/status], verbs: [patch]}
- {apiGroups: [gpuvet.dev], resources: [gpunodereports], verbs: [list, delete]}
{{- end }}

{{- define "gpuvet.rules.cleanup.own" }}
- {apiGroups: [""], resources: [pods], verbs: [list, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
- {apiGroups: [apps], resources: [deployments], verbs: [get]}
{{- end }}

{{- define "gpuvet.cleanupJob" -}}
backoffLimit: 2
activeDeadlineSeconds: 900
template:
  metadata:
    labels: {{- merge (include "gpuvet.cleanupSelector" . | fromYaml) (include "gpuvet.labels" . | fromYaml) (.Values.operator.podLabels | default dict) | toYaml | nindent 6 }}
    {{- with .Values.operator.podAnnotations }}
    annotations: {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    serviceAccountName: {{ include "gpuvet.cleanupName" . }}
    restartPolicy: Never
    {{- include "gpuvet.podSettings" . | nindent 4 }}
    containers:
      - name: cleanup
        command:
          - kubectl-gpuvet
          - cleanup
          - --namespace={{ .Release.Namespace }}
          - --after-uninstall-of={{ include "gpuvet.name" . }}
          {{- if not (include "gpuvet.gating" .) }}
          - --no-gating
          {{- end }}
        {{- include "gpuvet.containerSettings" . | nindent 8 }}
{{- end }}

{{- /* It runs after the operator has lost its permissions, so nothing can write the marks back. */}}
{{- if .Values.cleanup.enabled }}
{{- $name := include "gpuvet.cleanupName" . }}
{{- $hook := include "gpuvet.cleanupHook" . | fromYaml }}
{{- $grant := dict "root" . "name" $name "account" $name "annotations" $hook }}
{{- $job := include "gpuvet.cleanupJob" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
---
{{ include "gpuvet.grant" (merge (dict "rules" "gpuvet.rules.cleanup.cluster" "namespace" "") $grant) }}
---
{{ include "gpuvet.grant" (merge (dict "rules" "gpuvet.rules.cleanup.own" "namespace" .Release.Namespace) $grant) }}
{{- if not (include "gpuvet.gating" .) }}
---
# To warn, on its node, of a taint that it may not lift.
{{ include "gpuvet.grant" (merge (dict "name" (printf "%s-events" $name) "rules" "gpuvet.rules.events" "namespace" "default") $grant) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed. Where hooks are applied as plain objects, an upgrade needs a new name.
  name: {{ $name | trunc 56 | trimSuffix "-" }}-{{ sha256sum $job | trunc 6 }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed") $hook | toJson }}
spec: {{- $job | nindent 2 }}
{{- end }}
