"""What each init container of a validator pod runs: `python -m gpuvet.rung NAME`.

It is apart from the command line so that a pod never pays for importing click and rich.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

from gpuvet import ladder
from gpuvet.codec import decode, encode
from gpuvet.facts import Facts
from gpuvet.message import log_line, termination_message
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Report, finding
from gpuvet.requirements import Requirements
from gpuvet.rules import judge

_RUNGS: dict[Check, Callable[[Facts, ladder.Options], Facts]] = {
    Check.DRIVER: ladder.driver_rung,
    Check.LIBCUDA: ladder.libcuda_rung,
    Check.VECTORADD: ladder.vectoradd_rung,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuvet.rung")
    parser.add_argument("rung", type=Check, choices=list(_RUNGS))
    parser.add_argument("--facts", type=Path, required=True, help="file that passes facts between rungs")
    parser.add_argument("--message", type=Path, default=Path("/dev/termination-log"))
    parser.add_argument("--root", type=Path, default=Path("/"))
    parser.add_argument("--timeout", type=float, default=ladder.DEFAULT_TIMEOUT)
    parser.add_argument("--requirements", type=json.loads, help="spec.requirements, as JSON")
    parser.add_argument("--some-gpus", action="store_true", help="the pod was given only those it requested")
    parser.add_argument("--include-busy", action="store_true")
    parser.add_argument("--mig-on-demand", action="store_true", help="a DRA driver makes MIG instances")
    args = parser.parse_args()
    try:
        required = args.requirements and decode(Requirements, args.requirements, "requirements")
        options = ladder.Options(
            args.root,
            args.timeout,
            not args.some_gpus,
            args.include_busy,
            required or None,
            unasked=True,
            mig_on_demand=args.mig_on_demand,
        )
        report = _measure(args.rung, args.facts, options)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        text = f"The {args.rung} rung raised {type(error).__name__}: {error}"
        report = Report(Verdict.UNKNOWN, (finding(args.rung, Reason.VALIDATOR_ERROR, text),))
    for found in report.findings:  # for people who read the log
        print(f"{found.severity} {found.reason}: {found.message}", file=sys.stderr, flush=True)
    print(log_line(report), flush=True)
    args.message.write_text(termination_message(report))
    # A failing exit stops the ladder here.
    return int(any(f.verdict is not Verdict.PASSED for f in report.findings))


def _measure(rung: Check, store: Path, options: ladder.Options) -> Report:
    before = Facts() if rung is Check.DRIVER else decode(Facts, json.loads(store.read_text()), "facts")
    facts = _RUNGS[rung](before, options)
    store.write_text(json.dumps(encode(facts)))
    return judge(facts)


if __name__ == "__main__":
    sys.exit(main())
