"""`gpuvet run`, apart from its options."""
