from gpuvet.cli import main

main()
