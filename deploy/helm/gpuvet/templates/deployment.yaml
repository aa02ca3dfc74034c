{{- $image := include "gpuvet.image" . -}}
{{- $shared := dict "namespace" .Release.Namespace "image" $image "imagePullPolicy" .Values.image.pullPolicy "imagePullSecrets" .Values.imagePullSecrets -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gpuvet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuvet.labels" . | nindent 4 }}
spec:
  # There is no leader election, so never two at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "gpuvet.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "gpuvet.labels" . | fromYaml) (.Values.operator.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gpuvet.name" . }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values.operator "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpuvet-operator, --log-level={{ .Values.operator.logLevel }}]
          env:
            - name: GPUVET_VALIDATOR
              # Kubernetes expands $(NAME) in a value unless the dollar is doubled.
              value: {{ merge $shared .Values.validator | toJson | replace "$" "$$" | quote }}
            # kopf asks for a user name, and this user has no entry in /etc/passwd.
            - {name: USER, value: gpuvet}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 10
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
