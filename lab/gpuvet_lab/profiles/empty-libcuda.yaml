base: healthy
description: The driver's libcuda is an empty file
container: {empty_libcuda: true}
