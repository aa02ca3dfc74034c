base: healthy
description: The fabric is registered, but its health mask reports a broken route
gpus: {fabric_health_mask: 0x19a}
