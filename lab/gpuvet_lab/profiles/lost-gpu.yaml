base: healthy
description: GPU 3 of 8 has fallen off the bus
gpus: {at: {3: {lost: true}}}
