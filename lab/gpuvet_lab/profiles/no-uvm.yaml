base: healthy
description: nvidia_uvm is not loaded and cannot be
driver: {uvm: broken}
