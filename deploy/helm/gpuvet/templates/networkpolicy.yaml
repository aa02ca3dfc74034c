{{- /*
A policy sees the API server's own address and port, behind its Service. Neither is known to `helm template`, and both
can change after an install, so every TCP port is open unless the values name them.
*/}}
{{- define "gpuvet.toApiServer" -}}
egress:
  - ports:
      {{- range .Values.networkPolicy.apiServerPorts }}
      - {protocol: TCP, port: {{ . }}}
      {{- else }}
      - {protocol: TCP}
      {{- end }}
      # Some clusters give pods the API server's name, not its address.
      - {protocol: UDP, port: 53}
      - {protocol: TCP, port: 53}
{{- end }}

{{- /* The head of a NetworkPolicy. Takes root and suffix. */}}
{{- define "gpuvet.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "gpuvet.name" .root }}-{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" .root | nindent 4 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $validator := dict "app.kubernetes.io/name" "gpuvet" "app.kubernetes.io/component" "validator" }}
{{ include "gpuvet.networkPolicy" (dict "root" . "suffix" "operator") }}
spec:
  podSelector:
    matchLabels: {{- include "gpuvet.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  {{- include "gpuvet.toApiServer" . | nindent 2 }}
---
{{ include "gpuvet.networkPolicy" (dict "root" . "suffix" "validator") }}
spec:
  podSelector:
    matchLabels: {{ toJson $validator }}
    matchExpressions: [{key: gpuvet.dev/workload, operator: DoesNotExist}]
  policyTypes: [Ingress, Egress]
---
# A workload's steps may need the network. Policies only add up, so allowing it here would overrule yours.
{{ include "gpuvet.networkPolicy" (dict "root" . "suffix" "workload") }}
spec:
  podSelector:
    matchLabels: {{ toJson $validator }}
    matchExpressions: [{key: gpuvet.dev/workload, operator: Exists}]
  policyTypes: [Ingress]
{{- end }}
