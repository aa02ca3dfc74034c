"""What is decided across nodes. No I/O."""
