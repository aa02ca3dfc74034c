base: healthy
description: An NVSwitch has logged a fatal error
driver: {sxids: [20034]}
