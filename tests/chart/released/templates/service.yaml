apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpuvet.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  selector: {{- include "gpuvet.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
