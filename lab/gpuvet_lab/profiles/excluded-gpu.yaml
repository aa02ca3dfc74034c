base: healthy
description: NVreg_ExcludedGpus withholds GPU 3 of 8
gpus: {at: {3: {excluded: true}}}
