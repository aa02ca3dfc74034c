rule_files: [../../deploy/helm/gpuvet/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: 803 and 804 fire at once, once for each node, and clear
    input_series:
      - {series: 'gpuvet_node_finding{node="a",check="libcuda",reason="ForwardCompatUnsupported",severity="error",pod="old"}', values: 1 1 stale}
      - {series: 'gpuvet_node_finding{node="a",check="libcuda",reason="ForwardCompatUnsupported",severity="error",pod="new"}', values: 1 1 stale}
      - {series: 'gpuvet_node_finding{node="b",check="libcuda",reason="CompatLibcudaMismatch",severity="error"}', values: 1 1 stale}
      - {series: 'gpuvet_node_finding{node="c",check="libcuda",reason="StubLibcuda",severity="error"}', values: 1x5}
    alert_rule_test:
      - alertname: GpuForwardCompatFailure
        eval_time: 0m
        exp_alerts:
          - exp_labels: {node: a, reason: ForwardCompatUnsupported, severity: critical}
            exp_annotations:
              summary: A forward-compatibility libcuda breaks CUDA on a (ForwardCompatUnsupported)
              description: "CUDA programs on a fail with error 803 or 804. For the library and the fix, run: kubectl describe gpunodereport a"
          - exp_labels: {node: b, reason: CompatLibcudaMismatch, severity: critical}
            exp_annotations:
              summary: A forward-compatibility libcuda breaks CUDA on b (CompatLibcudaMismatch)
              description: "CUDA programs on b fail with error 803 or 804. For the library and the fix, run: kubectl describe gpunodereport b"
      - {alertname: GpuForwardCompatFailure, eval_time: 3m, exp_alerts: []}

  - name: a lasting failure fires; a brief one and an unknown node do not
    input_series:
      - {series: 'gpuvet_node_verdict{node="a",verdict="Failed",reason="StubLibcuda"}', values: 1x30}
      - {series: 'gpuvet_node_verdict{node="brief",verdict="Failed",reason="DriverNotLoaded"}', values: 1 1 1 stale}
      - {series: 'gpuvet_node_verdict{node="busy",verdict="Unknown",reason="GpuBusy"}', values: 1x30}
      - {series: 'gpuvet_node_verdict{node="good",verdict="Passed"}', values: 1x30}
    alert_rule_test:
      - {alertname: GpuNodeValidationFailed, eval_time: 4m, exp_alerts: []}
      - alertname: GpuNodeValidationFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {node: a, reason: StubLibcuda, severity: warning}
            exp_annotations:
              summary: CUDA does not work on a (StubLibcuda)
              description: "For the cause and the fix, run: kubectl describe gpunodereport a"

  - name: several wrong labels make one alert
    input_series:
      - {series: 'gpuvet_node_label_mismatch{node="a",label="nvidia.com/cuda.runtime.minor"}', values: 1x30}
      - {series: 'gpuvet_node_label_mismatch{node="a",label="nvidia.com/cuda.runtime-version.minor"}', values: 1x30}
    alert_rule_test:
      - {alertname: GpuNodeMislabelled, eval_time: 14m, exp_alerts: []}
      - alertname: GpuNodeMislabelled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {node: a, severity: warning}
            exp_annotations:
              summary: a has wrong or missing NVIDIA labels
              description: "Pods that select on them can land on a driver that cannot run them. For the measured values, run: kubectl describe gpunodereport a"
