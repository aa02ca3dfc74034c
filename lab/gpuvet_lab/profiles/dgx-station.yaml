base: healthy
description: Four A100 and a display card, which CDI leaves out
gpus: {model: a100, count: 5, at: {3: {model: dgx-display, used_mib: 300}}}
node: {toolkit: 1.19.0}
