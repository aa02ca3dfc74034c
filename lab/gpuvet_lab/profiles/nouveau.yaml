base: no-driver
description: nouveau holds the T4, so NVIDIA's installed module cannot load
driver: {nouveau: true, userspace: 580.95.05}
