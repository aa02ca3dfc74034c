"""`spec.workloads`: users' images, tried on each node. No I/O."""
