description: A Jetson AGX Orin
driver: {version: 540.3.0, flavor: open}
gpus: {model: orin, count: 1}
