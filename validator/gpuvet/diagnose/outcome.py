"""How every entry point ends: its exit codes, and its report when gpuvet itself has a bug."""

from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding

EXIT_CODES = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.UNKNOWN: 3}  # 2 is bad usage
INTERRUPTED = 130
NOT_WRITTEN = 2  # as for unreadable input
READER_LEFT = 141  # as a shell reports SIGPIPE


def internal_error(check: Check, error: Exception, *, who: str = "gpuvet", fix: str | None = None) -> Report:
    """An uncaught exception would exit 1, which callers read as a failure of the machine or the program."""
    text = f"{who} raised {type(error).__name__}: {error}"
    return Report(Verdict.UNKNOWN, (finding(check, Reason.VALIDATOR_ERROR, text, fix=fix),))
