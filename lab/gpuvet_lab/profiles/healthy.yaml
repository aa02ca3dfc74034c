description: 8 H100 on driver 580.95.05
driver: {version: 580.95.05, flavor: open}
gpus: {model: h100, count: 8}
