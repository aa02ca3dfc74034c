"""What a workload's container runs: `gpuvet -m pod.workload --plan=JSON --scratch=FOLDER`."""

import argparse
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpuvet -m pod.workload")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--plan", help="what to inspect and run, as JSON")
    task.add_argument("--lookup", action="store_true", help="do nothing: the pod's status names the digest")
    parser.add_argument("--scratch", type=Path, default=Path("/tmp"), help="a writable folder")
    parser.add_argument("--message", type=Path, default=Path("/dev/termination-log"))
    parser.add_argument(
        "--root", type=Path, default=Path("/"), help="holds the kernel's proc/, sys/ and dev/"
    )
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each probe")
    parser.add_argument("--include-busy", action="store_true")
    parser.add_argument("--mig-on-demand", action="store_true", help="a DRA driver makes MIG instances")
    args = parser.parse_args()
    if args.lookup:
        return 0

    from gpuvet.collect.host.stages import Options
    from gpuvet.pod.workload.session import validate

    options = Options(
        args.root,
        args.timeout,
        include_busy=args.include_busy,
        unasked=True,
        mig_on_demand=args.mig_on_demand,
    )
    return validate(args.plan, options, args.scratch, args.message)


if __name__ == "__main__":
    sys.exit(main())
