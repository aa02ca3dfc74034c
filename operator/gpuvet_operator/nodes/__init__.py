"""One node's history, schedule, labels and taints. No I/O."""
