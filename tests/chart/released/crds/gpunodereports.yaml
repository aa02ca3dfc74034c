apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodereports.gpuvet.dev
spec:
  group: gpuvet.dev
  scope: Cluster
  names:
    kind: GpuNodeReport
    listKind: GpuNodeReportList
    plural: gpunodereports
    singular: gpunodereport
    shortNames: [gnr]
    categories: [gpuvet]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      # No status subresource: there is no spec to guard, and a new report then takes one write, not two.
      additionalPrinterColumns:
        - {name: Verdict, type: string, jsonPath: .status.verdict}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Driver, type: string, jsonPath: .status.driverVersion}
        - {name: CUDA, type: string, jsonPath: .status.cudaVersion}
        - {name: Measured, type: date, jsonPath: .status.measuredAt}
        - {name: Tested, type: integer, priority: 1, jsonPath: .status.gpusTested}
        - {name: GPUs, type: integer, priority: 1, jsonPath: .status.gpusTotal}
        - {name: Validation, type: string, priority: 1, jsonPath: .status.validation}
        - {name: Finding, type: string, priority: 1, jsonPath: ".status.findings[0].message"}
      schema:
        openAPIV3Schema:
          description: >-
            Whether CUDA works on the node of the same name, and if not, why and what fixes it. The operator
            writes it. Deleting it makes the operator forget the node's history and validate it again.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              description: The latest result.
              type: object
              x-kubernetes-validations:
                - rule: "has(self.reason) == (has(self.verdict) && self.verdict != 'Passed')"
                  fieldPath: .reason
                  message: reason is set exactly when the verdict is Failed or Unknown
              properties:
                validation:
                  description: The GpuValidation that owns the node.
                  type: string
                verdict:
                  description: >-
                    Passed: a kernel ran on every GPU, on this boot and driver. Failed: the node is at fault.
                    Unknown: gpuvet could not tell. Absent while the first run is under way.
                  type: string
                  enum: [Passed, Failed, Unknown]
                reason:
                  description: The first finding's reason. Absent on a pass.
                  type: string
                  maxLength: 63
                findings: &findings
                  description: What was found, root cause first. A node that passed can have warnings.
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [check, reason, severity, message, fix]
                    properties:
                      check: {type: string, description: "Which check found it: driver, libcuda, vectoradd, cupy, requirements, pod or cluster; for a workload also program, run or log."}
                      reason: {type: string, description: A stable name for the cause.}
                      severity: {type: string, enum: [error, warning, info], description: Only an error fails the node.}
                      message: {type: string, description: What is wrong.}
                      fix: {type: string, description: What to do about it.}
                      evidence:
                        description: The versions, paths and GPUs behind the finding.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                driverVersion:
                  description: The version of the loaded kernel driver.
                  type: string
                cudaVersion:
                  description: The newest CUDA that the host's driver supports.
                  type: string
                gpus:
                  description: The node's GPUs, by model.
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The model.}
                      count: {type: integer, description: How many there are.}
                      memoryMib: {type: integer, description: The memory of each.}
                      computeCapability: {type: string, description: Such as 9.0.}
                      migInstances: {type: integer, description: "The MIG instances on each, if MIG is on."}
                gpusTested:
                  description: How many GPUs the verdict rests on. In Request mode, those that the pod was given.
                  type: integer
                gpusTotal:
                  description: How many GPUs the node has.
                  type: integer
                lastFailure:
                  description: The latest failure. It stays after the node has recovered.
                  type: object
                  properties:
                    at: {type: string, format: date-time, description: When it was last seen.}
                    reason: {type: string, description: Its leading reason.}
                    message: {type: string, description: Its leading finding.}
                    gpuUuids: {type: array, items: {type: string}, description: "The GPUs at fault, if it lay with some."}
                    driverVersion: {type: string, description: The driver at the time.}
                    bootId: {type: string, description: The boot at the time.}
                    logTail: {type: string, description: "The end of the failing container's output, at most 2,000 characters."}
                bootId:
                  description: The node's boot ID when it was measured.
                  type: string
                measuredAt:
                  description: When it was measured.
                  type: string
                  format: date-time
                durationSeconds:
                  description: From the pod's creation to its last check.
                  type: integer
                workloads:
                  description: The result of each workload that has been tried on the node.
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The workload.}
                      image: {type: string, description: The image as it was listed.}
                      imageDigest: {type: string, description: The image that the node ran.}
                      verdict: {type: string, enum: [Passed, Failed, Unknown], description: Whether it runs on this node.}
                      reason: {type: string, description: The first finding's reason. Absent on a pass.}
                      findings: *findings
                      failedStep: {type: string, description: The first step that broke.}
                      logTail: {type: string, description: "The end of the container's output, at most 2,000 characters."}
                      driverVersion: {type: string, description: The driver on which it was tried.}
                      measuredAt: {type: string, format: date-time, description: When it was tried.}
                      state:
                        description: What the operator remembers between runs. Not for other programs to read.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                facts:
                  description: All that was measured, as in the output of `gpuvet check -o json`.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                state:
                  description: What the operator remembers between runs. Not for other programs to read.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
