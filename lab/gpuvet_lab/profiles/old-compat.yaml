base: healthy
description: A compat libcuda older than the driver is first on the loader path
container: {compat: 575.57.08}
