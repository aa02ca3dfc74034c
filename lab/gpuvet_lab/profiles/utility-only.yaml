base: healthy
description: GPU containers get NVML but no libcuda
container: {injected: utility}
