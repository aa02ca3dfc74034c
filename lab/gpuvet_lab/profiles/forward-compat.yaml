description: 2 GeForce cards on driver 450, with an 11.4 compat libcuda first on the loader path
driver: {version: 450.142.00}
gpus: {model: gtx-1080-ti, count: 2}
container: {compat: 470.57.02}
