base: healthy
description: cuInit never returns
faults:
  - {function: cuInit, action: hang}
