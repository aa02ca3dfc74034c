description: An RTX 4090 under WSL2
driver: {version: "576.88", wsl: true}
gpus: {model: rtx-4090, count: 1}
