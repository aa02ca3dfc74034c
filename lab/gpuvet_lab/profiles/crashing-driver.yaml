base: healthy
description: cuInit segfaults
faults:
  - {function: cuInit, action: segfault}
