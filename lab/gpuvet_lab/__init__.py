"""A local cluster and a simulated NVIDIA driver, for the demo, the tests and the benchmarks."""
