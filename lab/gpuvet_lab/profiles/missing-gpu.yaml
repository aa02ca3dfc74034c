base: healthy
description: GPU 3 of 8 has no driver, and the log does not say why
gpus: {at: {3: {unbound: true}}}
