base: healthy
description: The only GPU is bound and fails to initialise, so containers get no node for it
gpus: {model: l4, count: 1, init_fails: true}
node: {toolkit: 1.17.8}
