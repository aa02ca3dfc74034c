"""One module for each subcommand of `gpuvet`, named as the subcommand is."""
