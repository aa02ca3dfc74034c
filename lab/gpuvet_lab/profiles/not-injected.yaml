base: healthy
description: The runtime starts GPU containers with no devices and no driver libraries
container: {injected: nothing}
