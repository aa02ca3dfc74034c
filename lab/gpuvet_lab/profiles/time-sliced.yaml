base: healthy
description: 8 H100, each advertised 4 times
node: {replicas: 4, sharing: time-slicing}
