# One image serves the operator and the validator. None is published: build it from deploy/Dockerfile.
image:
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:...; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Secrets in the release's namespace, for the operator and the validator: [{name: my-registry}].
imagePullSecrets: []

operator:
  # One leads, and the other stands by.
  replicas: 2
  # To the API server. A node takes about five.
  writesPerSecond: 50
  # Enough for 5,000 nodes; see docs/performance.md.
  resources:
    requests: {cpu: 50m, memory: 160Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {kubernetes.io/os: linux}
  # So that it also starts in a cluster whose only nodes are GPU nodes.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
  logLevel: info

validator:
  resources:
    # Any request above zero keeps the pod off a node whose CPU or memory is all spoken for.
    requests: {cpu: "0", memory: "0"}
    # Room for eight CUDA contexts at once.
    limits: {memory: 4Gi}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

# The GpuValidation named "default". For its spec, see `kubectl explain gpuvalidation.spec`.
defaultValidation:
  enabled: true
  spec: {}

# Lets the operator patch node specs, for taints. `taint.enabled` in the spec above implies it.
gating:
  enabled: false

# After `helm uninstall`, a Job removes gpuvet's labels, conditions, taints and reports.
cleanup:
  enabled: true

# A ValidatingAdmissionPolicy that confines the operator to gpuvet's own labels, conditions and taints.
admissionPolicy:
  enabled: false

networkPolicy:
  enabled: false
  # Who may scrape the metrics, as NetworkPolicy peers. Empty means anyone.
  metricsFrom: []

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where you serve docs/runbooks.md. Each alert then links to its entry.
  runbookUrl: ""
  # On every alert, for Alertmanager's routes.
  alertLabels: {}
  # By alert: enabled, for, thresholds, severity and labels. docs/metrics.md has the defaults.
  #   GpuNodeValidationFailed: {for: 10m, severity: critical, labels: {team: infra}}
  #   GpuFleetValidationFailed: {thresholds: {nodes: 20}}
  alerts: {}

# A ConfigMap for Grafana's sidecar. It has the label grafana_dashboard: "1", unless you set another value.
dashboard:
  enabled: false
  # Defaults to the release's.
  namespace: ""
  labels: {}
  annotations: {}
