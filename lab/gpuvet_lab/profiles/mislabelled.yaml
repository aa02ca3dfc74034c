description: A working T4 on a CUDA 11.4 driver, labelled CUDA 11.7
driver: {version: 470.129.06}
gpus: {model: t4, count: 1}
node:
  version_labels: deprecated
  labels:
    nvidia.com/cuda.runtime.minor: "7"
