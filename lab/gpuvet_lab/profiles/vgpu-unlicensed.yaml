description: A vGPU with no licence, which refuses contexts
driver: {version: 550.54.15}
gpus: {model: l4, count: 1, vgpu: unlicensed}
