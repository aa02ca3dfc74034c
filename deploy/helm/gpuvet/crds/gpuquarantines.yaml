# Made by `make docs` from operator/gpuvet_operator/api/.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuquarantines.gpuvet.dev
spec:
  group: gpuvet.dev
  scope: Cluster
  names:
    kind: GpuQuarantine
    listKind: GpuQuarantineList
    plural: gpuquarantines
    singular: gpuquarantine
    shortNames:
    - gq
    categories:
    - gpuvet
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .status.node
    - name: Reason
      type: string
      jsonPath: .spec.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Found On
      type: string
      priority: 1
      jsonPath: .spec.foundOn
    - name: Driver
      type: string
      priority: 1
      jsonPath: .spec.driverVersion
    - name: Finding
      type: string
      priority: 1
      jsonPath: .spec.message
    schema:
      openAPIV3Schema:
        description: 'One GPU that is held out: any node that has it fails. Its name is the GPU''s UUID in lower
          case. It has no owner, so it outlives the node. Deleting it releases the GPU.'
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Why the GPU is held. Every field may be left out.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              uuid:
                description: The GPU's UUID as the driver spells it. The object's name decides which GPU is held.
                type: string
              reason:
                description: The fault. It is the reason with which the GPU's node fails; left out, that is GpuQuarantined.
                type: string
              message:
                description: What was found, with the GPU's model, address and serial number where they are known.
                type: string
              foundAt:
                description: When it was found.
                type: string
                format: date-time
              foundOn:
                description: The node in which it was found.
                type: string
              driverVersion:
                description: The driver at the time.
                type: string
              suspectDrivers:
                description: The drivers under which every GPU of the node computed wrongly. A right result under
                  any other driver ends the quarantine.
                type: array
                items:
                  type: string
                x-kubernetes-list-type: atomic
              othersUntested:
                description: No GPU computed rightly in that run, as when the others were busy. If they all turn
                  out wrong under the same driver, it becomes a suspect.
                type: boolean
          status:
            description: Where the GPU is.
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              node:
                description: The node in which the GPU was last seen. Absent once a run has shown that it has left
                  that node.
                type: string
              nodeUid:
                description: That node's UID, which tells it from a later node of the same name.
                type: string
              machine:
                description: That node's system UUID, by which it is known when it registers again.
                type: string
