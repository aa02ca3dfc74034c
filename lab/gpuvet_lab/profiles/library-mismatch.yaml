base: healthy
description: The driver's libraries were upgraded under the running kernel module
driver: {userspace: 580.105.08}
