"""The part that runs on the GPU machine. It may import only the standard library and gpuvet."""
