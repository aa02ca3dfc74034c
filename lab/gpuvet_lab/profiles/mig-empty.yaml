base: healthy
description: MIG is on for every GPU, with no instances
gpus: {mig: 0}
