description: A V100 under a branch that has dropped Volta
driver: {version: 595.58.03, flavor: open}
gpus: {model: v100, count: 1}
