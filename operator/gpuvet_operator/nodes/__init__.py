"""One node's plan, history, labels and taints, as pure functions of the cluster's objects and the time."""
