description: A good driver, with the toolkit's real stub libcuda first on the loader path
driver: {version: 550.54.15}
gpus: {model: l4, count: 1}
container: {stub: both}
