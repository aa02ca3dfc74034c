# What the first release's operator left on three simulated nodes, each named for its profile.
healthy:
  labels: {gpuvet.dev/cuda.level: '13000', gpuvet.dev/cuda.version: '13.0', gpuvet.dev/driver.version: 580.95.05,
    gpuvet.dev/validated: 'true'}
  conditions:
  - {type: GpuValidated, status: 'True', lastHeartbeatTime: '2026-12-30T02:03:16Z', lastTransitionTime: '2026-12-30T02:03:16Z',
    reason: Passed, message: Every GPU has returned a correct vectorAdd on this boot and driver.}
  - {type: GpuLabelsAccurate, status: 'True', lastHeartbeatTime: '2026-12-30T02:03:16Z', lastTransitionTime: '2026-12-30T02:03:16Z',
    reason: LabelsMatch, message: NVIDIA's labels match what was measured.}
  taints: []
  report:
    apiVersion: gpuvet.dev/v1alpha1
    kind: GpuNodeReport
    metadata:
      name: healthy
      ownerReferences:
      - {apiVersion: v1, kind: Node, name: healthy, uid: 98de6f05-1d7d-413e-9fd0-025862a69228}
    status:
      bootId: b9307447-3a9c-4008-8b90-277caad7f065
      cudaVersion: '13.0'
      driverVersion: 580.95.05
      durationSeconds: 5
      facts:
        access:
          allGpusRequested: true
          deniedNodes: []
          deviceNodes: [/dev/nvidia-uvm, /dev/nvidia0, /dev/nvidia1, /dev/nvidia2, /dev/nvidia3, /dev/nvidia4, /dev/nvidia5,
            /dev/nvidia6, /dev/nvidia7, /dev/nvidiactl]
          driverCapabilities: compute,utility
          guardedNodes: []
          inContainer: true
        cudaVersion: '13.0'
        cupy:
        - gpu: {index: 0, name: NVIDIA H100 80GB HBM3, uuid: GPU-270ef7c6-9d6b-5763-9a9f-0276fd397f56}
          outcome: verified
        driverVersion: 580.95.05
        kernel:
          log: ['nvidia: loading out-of-tree module taints kernel.', 'nvidia: module verification failed: signature
              and/or required key missing - tainting kernel', 'nvidia-nvlink: Nvlink Core is being initialized,
              major device number 234', 'NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64 580.95.05 Release
              Build (builder@lab) Tue Sep 23 10:11:16 UTC 2025']
          moduleFlavor: open
          moduleLoaded: true
          moduleVersion: 580.95.05
          modules: [nvidia, nvidia_modeset, nvidia_uvm]
          nvswitches: 4
          pciGpus:
          - {address: '0000:1a:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:28:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:36:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:44:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:52:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:60:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:6e:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
          - {address: '0000:7c:00.0', deviceId: '0x2330', driver: nvidia, vga: false}
        libcuda:
          candidates:
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so.1, realPath: /usr/local/nvidia/lib64/libcuda.so.580.95.05,
            version: 580.95.05}
          hostCudaLevel: 13000
          init:
            devices:
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-270ef7c6-9d6b-5763-9a9f-0276fd397f56}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-97d78468-be3c-589f-b6e8-cc108fbf53ea}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-598ffe58-b409-53f1-873b-4bfadebaeeaa}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-2ab15174-abfe-5cdb-86d6-6a6fb882c31f}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-bc035912-a73d-52d4-9378-7051c5142ce6}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-66200811-621f-5618-94d5-a79406b4e274}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-f5c17fc7-b102-5041-acb7-fc09e71a2664}
            - {name: NVIDIA H100 80GB HBM3, uuid: GPU-c024ebb7-5636-5e68-8547-1ec43eb1af89}
          link:
            cudaLevel: 13000
            file: {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so, realPath: /usr/local/nvidia/lib64/libcuda.so.580.95.05,
              version: 580.95.05}
            kind: host
            name: libcuda.so
            versionResult: 0
          linkCandidates:
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so, realPath: /usr/local/nvidia/lib64/libcuda.so.580.95.05,
            version: 580.95.05}
          offPath: []
          runtime:
            cudaLevel: 13000
            file: {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so.1, realPath: /usr/local/nvidia/lib64/libcuda.so.580.95.05,
              version: 580.95.05}
            kind: host
            name: libcuda.so.1
            versionResult: 0
          unusedCompat: []
        models:
        - {computeCapability: '9.0', count: 8, memoryMib: 81559, name: NVIDIA H100 80GB HBM3}
        nvml:
          driverVersion: 580.95.05
          gpus:
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 0
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: 0000:1a:00.0
            uuid: GPU-270ef7c6-9d6b-5763-9a9f-0276fd397f56
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 1
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: '0000:28:00.0'
            uuid: GPU-97d78468-be3c-589f-b6e8-cc108fbf53ea
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 2
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: '0000:36:00.0'
            uuid: GPU-598ffe58-b409-53f1-873b-4bfadebaeeaa
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 3
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: '0000:44:00.0'
            uuid: GPU-2ab15174-abfe-5cdb-86d6-6a6fb882c31f
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 4
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: '0000:52:00.0'
            uuid: GPU-bc035912-a73d-52d4-9378-7051c5142ce6
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 5
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: 0000:60:00.0
            uuid: GPU-66200811-621f-5618-94d5-a79406b4e274
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 6
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: 0000:6e:00.0
            uuid: GPU-f5c17fc7-b102-5041-acb7-fc09e71a2664
          - brand: 14
            computeCapability: '9.0'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, fabricReady: true, remapFailed: false, remapPending: false}
            index: 7
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 81559
            name: NVIDIA H100 80GB HBM3
            pciAddress: 0000:7c:00.0
            uuid: GPU-c024ebb7-5636-5e68-8547-1ec43eb1af89
        vectoradd:
        - gpu: {index: 0, name: NVIDIA H100 80GB HBM3, uuid: GPU-270ef7c6-9d6b-5763-9a9f-0276fd397f56}
          outcome: verified
        - gpu: {index: 1, name: NVIDIA H100 80GB HBM3, uuid: GPU-97d78468-be3c-589f-b6e8-cc108fbf53ea}
          outcome: verified
        - gpu: {index: 2, name: NVIDIA H100 80GB HBM3, uuid: GPU-598ffe58-b409-53f1-873b-4bfadebaeeaa}
          outcome: verified
        - gpu: {index: 3, name: NVIDIA H100 80GB HBM3, uuid: GPU-2ab15174-abfe-5cdb-86d6-6a6fb882c31f}
          outcome: verified
        - gpu: {index: 4, name: NVIDIA H100 80GB HBM3, uuid: GPU-bc035912-a73d-52d4-9378-7051c5142ce6}
          outcome: verified
        - gpu: {index: 5, name: NVIDIA H100 80GB HBM3, uuid: GPU-66200811-621f-5618-94d5-a79406b4e274}
          outcome: verified
        - gpu: {index: 6, name: NVIDIA H100 80GB HBM3, uuid: GPU-f5c17fc7-b102-5041-acb7-fc09e71a2664}
          outcome: verified
        - gpu: {index: 7, name: NVIDIA H100 80GB HBM3, uuid: GPU-c024ebb7-5636-5e68-8547-1ec43eb1af89}
          outcome: verified
      findings: []
      gpus:
      - {computeCapability: '9.0', count: 8, memoryMib: 81559, name: NVIDIA H100 80GB HBM3}
      gpusTested: 8
      gpusTotal: 8
      measuredAt: '2026-12-30T02:03:16Z'
      state:
        advertised: true
        change: {mig: '', since: '2026-12-30T02:03:16Z', stuck: false, upgrade: ''}
        changes: 0
        failures: 0
        gpuResults:
          driverVersion: 580.95.05
          faulty: []
          verified: [GPU-270ef7c6-9d6b-5763-9a9f-0276fd397f56, GPU-97d78468-be3c-589f-b6e8-cc108fbf53ea, GPU-598ffe58-b409-53f1-873b-4bfadebaeeaa,
            GPU-2ab15174-abfe-5cdb-86d6-6a6fb882c31f, GPU-bc035912-a73d-52d4-9378-7051c5142ce6, GPU-66200811-621f-5618-94d5-a79406b4e274,
            GPU-f5c17fc7-b102-5041-acb7-fc09e71a2664, GPU-c024ebb7-5636-5e68-8547-1ec43eb1af89]
        lastRun:
          misses: 0
          podUid: 2133c218-060a-4ed6-9e2a-263b5120e94a
          request: {access: 736effad5d5b, bootId: b9307447-3a9c-4008-8b90-277caad7f065, capacity: 'nvidia.com/gpu=8,all=8',
            changes: 0, labelledDriver: 580.95.05, labelledMig: '', nodeUid: 98de6f05-1d7d-413e-9fd0-025862a69228,
            spec: 9f4613c5f84b, template: b8ac19b2a00e}
          verdict: Passed
        provenAccess: 736effad5d5b
        suspect: false
      validation: default
      verdict: Passed
      workloads: []
mislabelled:
  labels: {gpuvet.dev/cuda.level: '11040', gpuvet.dev/cuda.version: '11.4', gpuvet.dev/driver.version: 470.129.06,
    gpuvet.dev/validated: 'true'}
  conditions:
  - {type: GpuValidated, status: 'True', lastHeartbeatTime: '2026-12-30T02:03:16Z', lastTransitionTime: '2026-12-30T02:03:16Z',
    reason: Passed, message: Every GPU has returned a correct vectorAdd on this boot and driver.}
  - {type: GpuLabelsAccurate, status: 'False', lastHeartbeatTime: '2026-12-30T02:03:16Z', lastTransitionTime: '2026-12-30T02:03:16Z',
    reason: LabelMismatch, message: 'nvidia.com/cuda.runtime.minor is ''7'', measured ''4''. The driver is 470.129.06,
      which supports CUDA 11.4. Fix: Restart or upgrade gpu-feature-discovery, or correct whatever else sets these
      labels. Select on gpuvet.dev/cuda.level meanwhile.'}
  taints: []
  report:
    apiVersion: gpuvet.dev/v1alpha1
    kind: GpuNodeReport
    metadata:
      name: mislabelled
      ownerReferences:
      - {apiVersion: v1, kind: Node, name: mislabelled, uid: 783f9bad-b625-4853-beba-79dabd7fac95}
    status:
      bootId: 8d364a1d-2efa-47f2-9b27-490aba4d305a
      cudaVersion: '11.4'
      driverVersion: 470.129.06
      durationSeconds: 5
      facts:
        access:
          allGpusRequested: true
          deniedNodes: []
          deviceNodes: [/dev/nvidia-uvm, /dev/nvidia0, /dev/nvidiactl]
          driverCapabilities: compute,utility
          guardedNodes: []
          inContainer: true
        cudaVersion: '11.4'
        cupy:
        - detail: cupy 14.3.0 is built for a newer CUDA than this driver supports
          gpu: {index: 0, name: Tesla T4, uuid: GPU-d9c5c204-9d94-5575-b9c4-2c882e0d97fa}
          outcome: skipped
        driverVersion: 470.129.06
        kernel:
          log: ['nvidia: loading out-of-tree module taints kernel.', 'nvidia: module license ''NVIDIA'' taints kernel.',
            'nvidia: module verification failed: signature and/or required key missing - tainting kernel', 'nvidia-nvlink:
              Nvlink Core is being initialized, major device number 234', 'NVRM: loading NVIDIA UNIX x86_64 Kernel
              Module 470.129.06 Tue Sep 23 10:11:16 UTC 2025']
          moduleFlavor: proprietary
          moduleLoaded: true
          moduleVersion: 470.129.06
          modules: [nvidia, nvidia_modeset, nvidia_uvm]
          nvswitches: 0
          pciGpus:
          - {address: '0000:1a:00.0', deviceId: '0x1eb8', driver: nvidia, vga: false}
        libcuda:
          candidates:
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so.1, realPath: /usr/local/nvidia/lib64/libcuda.so.470.129.06,
            version: 470.129.06}
          hostCudaLevel: 11040
          init:
            devices:
            - {name: Tesla T4, uuid: GPU-d9c5c204-9d94-5575-b9c4-2c882e0d97fa}
          link:
            cudaLevel: 11040
            file: {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so, realPath: /usr/local/nvidia/lib64/libcuda.so.470.129.06,
              version: 470.129.06}
            kind: host
            name: libcuda.so
            versionResult: 0
          linkCandidates:
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so, realPath: /usr/local/nvidia/lib64/libcuda.so.470.129.06,
            version: 470.129.06}
          offPath: []
          runtime:
            cudaLevel: 11040
            file: {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so.1, realPath: /usr/local/nvidia/lib64/libcuda.so.470.129.06,
              version: 470.129.06}
            kind: host
            name: libcuda.so.1
            versionResult: 0
          unusedCompat: []
        models:
        - {computeCapability: '7.5', count: 1, memoryMib: 15109, name: Tesla T4}
        nvml:
          driverVersion: 470.129.06
          gpus:
          - brand: 14
            computeCapability: '7.5'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0}
            index: 0
            load: {includesReserved: true, usedMib: 0, utilization: 0}
            memoryMib: 15109
            name: Tesla T4
            pciAddress: 0000:1a:00.0
            uuid: GPU-d9c5c204-9d94-5575-b9c4-2c882e0d97fa
        vectoradd:
        - gpu: {index: 0, name: Tesla T4, uuid: GPU-d9c5c204-9d94-5575-b9c4-2c882e0d97fa}
          outcome: verified
      findings:
      - check: cluster
        evidence:
          labels:
          - {label: nvidia.com/cuda.runtime.minor, measured: '4', value: '7'}
        fix: Restart or upgrade gpu-feature-discovery, or correct whatever else sets these labels. Select on gpuvet.dev/cuda.level
          meanwhile.
        message: nvidia.com/cuda.runtime.minor is '7', measured '4'. The driver is 470.129.06, which supports CUDA
          11.4.
        reason: LabelMismatch
        severity: warning
      - check: cupy
        evidence: {cudaVersion: '11.4'}
        fix: 'Nothing to fix: the driver API check decides the verdict.'
        message: 'The cupy check was skipped: cupy 14.3.0 is built for a newer CUDA than this driver supports.'
        reason: CupySkipped
        severity: info
      gpus:
      - {computeCapability: '7.5', count: 1, memoryMib: 15109, name: Tesla T4}
      gpusTested: 1
      gpusTotal: 1
      measuredAt: '2026-12-30T02:03:16Z'
      state:
        advertised: true
        change: {mig: '', since: '2026-12-30T02:03:16Z', stuck: false, upgrade: ''}
        changes: 0
        failures: 0
        gpuResults:
          driverVersion: 470.129.06
          faulty: []
          verified: [GPU-d9c5c204-9d94-5575-b9c4-2c882e0d97fa]
        lastRun:
          misses: 0
          podUid: 0fa165ec-7a6d-4edb-abee-a4ab5a3f2b0b
          request: {access: 736effad5d5b, bootId: 8d364a1d-2efa-47f2-9b27-490aba4d305a, capacity: 'nvidia.com/gpu=1,all=1',
            changes: 0, labelledDriver: 470.129.06, labelledMig: '', nodeUid: 783f9bad-b625-4853-beba-79dabd7fac95,
            spec: 9f4613c5f84b, template: b8ac19b2a00e}
          verdict: Passed
        provenAccess: 736effad5d5b
        suspect: false
      validation: default
      verdict: Passed
      workloads: []
stub:
  labels: {gpuvet.dev/cuda.level: '12040', gpuvet.dev/cuda.version: '12.4', gpuvet.dev/driver.version: 550.54.15,
    gpuvet.dev/reason: StubLibcuda, gpuvet.dev/validated: 'false'}
  conditions:
  - {type: GpuValidated, status: 'False', lastHeartbeatTime: '2026-12-30T02:03:15Z', lastTransitionTime: '2026-12-30T02:03:15Z',
    reason: StubLibcuda, message: 'libcuda.so.1 resolves to /usr/local/cuda/lib64/stubs/libcuda.so, the toolkit''s
      link-time stub and not the driver. Every CUDA call fails, with error 34 or "Unknown error -1". Fix: Take /usr/local/cuda/lib64/stubs
      out of LD_LIBRARY_PATH. The stub is for linking only.'}
  - {type: GpuLabelsAccurate, status: 'True', lastHeartbeatTime: '2026-12-30T02:03:15Z', lastTransitionTime: '2026-12-30T02:03:15Z',
    reason: LabelsMatch, message: NVIDIA's labels match what was measured.}
  taints:
  - {key: gpuvet.dev/unvalidated, effect: NoSchedule}
  - {key: gpuvet.dev/failed, effect: NoSchedule}
  report:
    apiVersion: gpuvet.dev/v1alpha1
    kind: GpuNodeReport
    metadata:
      name: stub
      ownerReferences:
      - {apiVersion: v1, kind: Node, name: stub, uid: 609ce196-a962-46ff-8f07-2ce27d3ca3c0}
    status:
      bootId: 67b4c388-be3a-41fc-8bf2-1453888fa6d4
      cudaVersion: '12.4'
      driverVersion: 550.54.15
      durationSeconds: 0
      facts:
        access:
          allGpusRequested: true
          deniedNodes: []
          deviceNodes: [/dev/nvidia-uvm, /dev/nvidia0, /dev/nvidiactl]
          driverCapabilities: compute,utility
          guardedNodes: []
          inContainer: true
        cudaVersion: '12.4'
        driverVersion: 550.54.15
        kernel:
          log: ['nvidia: loading out-of-tree module taints kernel.', 'nvidia: module license ''NVIDIA'' taints kernel.',
            'nvidia: module verification failed: signature and/or required key missing - tainting kernel', 'nvidia-nvlink:
              Nvlink Core is being initialized, major device number 234', 'NVRM: loading NVIDIA UNIX x86_64 Kernel
              Module 550.54.15 Tue Sep 23 10:11:16 UTC 2025']
          moduleFlavor: proprietary
          moduleLoaded: true
          moduleVersion: 550.54.15
          modules: [nvidia, nvidia_modeset, nvidia_uvm]
          nvswitches: 0
          pciGpus:
          - {address: '0000:1a:00.0', deviceId: '0x27b8', driver: nvidia, vga: false}
        libcuda:
          candidates:
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/cuda/lib64/stubs/libcuda.so.1, realPath: /usr/local/cuda/lib64/stubs/libcuda.so}
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so.1, realPath: /usr/local/nvidia/lib64/libcuda.so.550.54.15,
            version: 550.54.15}
          hostCudaLevel: 12040
          init:
            error: {call: cuInit, code: 34}
          link:
            file: {foundThrough: LD_LIBRARY_PATH, path: /usr/local/cuda/lib64/stubs/libcuda.so, realPath: /usr/local/cuda/lib64/stubs/libcuda.so}
            kind: stub
            name: libcuda.so
            versionResult: 34
          linkCandidates:
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/cuda/lib64/stubs/libcuda.so, realPath: /usr/local/cuda/lib64/stubs/libcuda.so}
          - {foundThrough: LD_LIBRARY_PATH, path: /usr/local/nvidia/lib64/libcuda.so, realPath: /usr/local/nvidia/lib64/libcuda.so.550.54.15,
            version: 550.54.15}
          offPath: []
          runtime:
            file: {foundThrough: LD_LIBRARY_PATH, path: /usr/local/cuda/lib64/stubs/libcuda.so.1, realPath: /usr/local/cuda/lib64/stubs/libcuda.so}
            kind: stub
            name: libcuda.so.1
            versionResult: 34
          unusedCompat: []
        models:
        - {computeCapability: '8.9', count: 1, memoryMib: 23034, name: NVIDIA L4}
        nvml:
          driverVersion: 550.54.15
          gpus:
          - brand: 14
            computeCapability: '8.9'
            computeMode: default
            health: {eccLifetime: 0, eccVolatile: 0, remapFailed: false, remapPending: false}
            index: 0
            load: {includesReserved: false, usedMib: 0, utilization: 0}
            memoryMib: 23034
            name: NVIDIA L4
            pciAddress: 0000:1a:00.0
            uuid: GPU-beb9ecc7-7742-5ebf-b693-a106c98c00de
      findings:
      - check: libcuda
        evidence: {cudaError: 34, foundThrough: LD_LIBRARY_PATH, kind: stub, name: libcuda.so.1, path: /usr/local/cuda/lib64/stubs/libcuda.so}
        fix: Take /usr/local/cuda/lib64/stubs out of LD_LIBRARY_PATH. The stub is for linking only.
        message: libcuda.so.1 resolves to /usr/local/cuda/lib64/stubs/libcuda.so, the toolkit's link-time stub and
          not the driver. Every CUDA call fails, with error 34 or "Unknown error -1".
        reason: StubLibcuda
        severity: error
      gpus:
      - {computeCapability: '8.9', count: 1, memoryMib: 23034, name: NVIDIA L4}
      lastFailure:
        at: '2026-12-30T02:03:45Z'
        bootId: 67b4c388-be3a-41fc-8bf2-1453888fa6d4
        driverVersion: 550.54.15
        gpuUuids: []
        logTail: 'error StubLibcuda: libcuda.so.1 resolves to /usr/local/cuda/lib64/stubs/libcuda.so, the toolkit''s
          link-time stub and not the driver. Every CUDA call fails, with error 34 or "Unknown error -1".'
        message: libcuda.so.1 resolves to /usr/local/cuda/lib64/stubs/libcuda.so, the toolkit's link-time stub and
          not the driver. Every CUDA call fails, with error 34 or "Unknown error -1".
        reason: StubLibcuda
      measuredAt: '2026-12-30T02:03:45Z'
      reason: StubLibcuda
      state:
        advertised: true
        change: {mig: '', since: '2026-12-30T02:03:15Z', stuck: false, upgrade: ''}
        changes: 0
        failures: 2
        gpuResults:
          driverVersion: 550.54.15
          faulty: []
          verified: []
        lastRun:
          misses: 2
          podUid: 41577eb3-6602-4e37-a724-8d459840deb5
          request: {access: 736effad5d5b, bootId: 67b4c388-be3a-41fc-8bf2-1453888fa6d4, capacity: 'nvidia.com/gpu=1,all=1',
            changes: 0, labelledDriver: 550.54.15, labelledMig: '', nodeUid: 609ce196-a962-46ff-8f07-2ce27d3ca3c0,
            spec: 9f4613c5f84b, template: b8ac19b2a00e}
          verdict: Failed
        startingSince: '2026-12-30T02:03:08Z'
        suspect: true
      validation: default
      verdict: Failed
      workloads: []
