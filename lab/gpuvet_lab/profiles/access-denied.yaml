base: healthy
description: The device cgroup denies the GPU's nodes
container: {device_access: cgroup}
