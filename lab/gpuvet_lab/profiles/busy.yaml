base: healthy
description: A training job holds all 8 GPUs
gpus: {used_mib: 72000, utilization: 98}
