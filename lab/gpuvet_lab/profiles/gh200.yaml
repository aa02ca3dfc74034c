base: healthy
description: One GH200
gpus: {model: gh200, count: 1}
