description: An A100 on driver 535 runs CUDA 12.9 through a compat libcuda
driver: {version: 535.104.05}
gpus: {model: a100, count: 1}
container: {compat: 575.57.08}
