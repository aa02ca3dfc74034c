base: healthy
description: GPU 3 of 8 has had uncorrectable memory errors since the driver loaded
gpus: {at: {3: {ecc_volatile: 2, ecc_aggregate: 2}}}
