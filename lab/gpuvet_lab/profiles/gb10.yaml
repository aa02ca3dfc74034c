base: healthy
description: A GB10, which reports no memory
gpus: {model: gb10, count: 1}
