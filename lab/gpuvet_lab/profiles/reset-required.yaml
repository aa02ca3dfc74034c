base: healthy
description: The driver asks for a reset of GPU 3 of 8
gpus: {at: {3: {recovery_action: reset}}}
