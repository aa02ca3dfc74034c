description: An RTX 5090 under the proprietary module
driver: {version: 580.95.05, flavor: proprietary}
gpus: {model: rtx-5090, count: 1}
