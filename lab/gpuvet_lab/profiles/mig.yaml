base: healthy
description: 8 H100, each cut into 7 MIG instances
gpus: {mig: 7}
