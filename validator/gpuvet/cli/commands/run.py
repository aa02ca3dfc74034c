"""`gpuvet run`."""

import io
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from gpuvet.cli.commands.common import Typed, output_option
from gpuvet.cli.private_file import write_private
from gpuvet.cli.run.log_files import LogFolder
from gpuvet.cli.run.record import Record, Result
from gpuvet.cli.run.screen import say, show_beforehand, show_result
from gpuvet.cli.run.session import Plan, Session
from gpuvet.cli.this_machine import probe_timeout_option, read_env_files, root_option
from gpuvet.collect.host.files import read_text
from gpuvet.collect.process import signals
from gpuvet.collect.process.program import missing_path
from gpuvet.collect.process.secrets import Secrets
from gpuvet.diagnose.outcome import internal_error
from gpuvet.model import durations
from gpuvet.model.process import signal_name
from gpuvet.model.report import Check
from gpuvet.model.termination import split_log, termination_message

_LONGEST_HOLD = 30 * 86400


def _writable(_: click.Context, __: click.Parameter, file: Path | None) -> Path | None:
    """Refuse an unwritable file now, rather than after a long run."""
    place = file and (file if os.access(file, os.F_OK) else file.parent)
    if file and place and (not os.access(place, os.W_OK) or place.is_dir() == (place == file)):
        raise click.BadParameter(f"cannot write {str(file)!r}: its folder must exist, and be writable")
    return file


@click.command(
    short_help="Run a command, and say why it failed.", context_settings={"allow_interspersed_args": False}
)
@click.option(
    "--require-path", "required_paths", multiple=True, metavar="PATH", help="Stop unless this exists."
)
@click.option(
    "--env-file", "env_files", type=Path, multiple=True, metavar="FILE", help="Set these variables."
)
@click.option("--chmod", is_flag=True, help="Make the command executable if it is not.")
@click.option(
    "--load-test", is_flag=True, help="First run the program with --help alone, to see if it loads."
)
@click.option("--strict", is_flag=True, help="Do not run the command unless the checks pass.")
@click.option(
    "--check/--no-check", default=True, help="Whether to check this machine and inspect the program."
)
@probe_timeout_option("--check-timeout")
@root_option
@click.option("--trace", is_flag=True, help="Run it under strace, and report its last system calls.")
@click.option("--log-dir", type=Path, metavar="DIR", help="Keep the whole output, trace and report here.")
@output_option
@click.option(
    "--report", type=Path, metavar="FILE", callback=_writable, help="Write the report here as JSON."
)
@click.option(
    "--bundle",
    type=Path,
    metavar="FILE",
    callback=_writable,
    help="After a failure, write a bundle with the report.",
)
@click.option(
    "--termination-log",
    type=Path,
    default="/dev/termination-log",
    show_default=True,
    metavar="FILE",
    help="After a failure, write a short report here, if the file exists.",
)
@click.option(
    "--hold",
    type=Typed("duration", lambda text: durations.seconds(text or "0", _LONGEST_HOLD)),
    default="0",
    help="After a failure, stay alive this long.",
)
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]...")
def run(
    env_files: tuple[Path, ...],
    output: str,
    log_dir: Path | None,
    report: Path | None,
    bundle: Path | None,
    termination_log: Path,
    hold: float,
    **options: Any,
) -> NoReturn:
    """Check this machine and COMMAND, run it, and if it fails, say why on stderr. Fit to be an ENTRYPOINT.

    Exits as the command did: 128 plus a signal's number, 126 if it cannot be run, 127 if it is not there.
    """
    if options["strict"] and not (options["check"] or options["load_test"]):
        raise click.UsageError("--strict has nothing to judge with --no-check and no --load-test.")
    # A file that is absent is often a volume that is not mounted, so it gets a report and a hold.
    absent = {file: found for file in env_files if (found := missing_path(str(file), "The env file"))}
    entries = read_env_files(file for file in env_files if file not in absent)
    logs = _log_folder(log_dir, options["trace"])
    plan = Plan(entries=entries, absent_env_files=list(absent.values()), logs=logs, **options)
    secrets = Secrets.of(plan.entries, os.environ, plan.argv)
    session = Session(plan, secrets, say, show_beforehand if output == "text" else lambda _: None)
    result = _result(session)
    failed = result.run.exit_code != 0
    try:
        document = json.dumps(result.to_json(), indent=2) + "\n"
        for file in filter(None, (report, logs.path("report.json") if logs else None)):
            _write(file, document.encode())
        if failed and os.path.isfile(termination_log):  # noqa: PTH113
            if own := split_log(read_text(termination_log, 4096))[1].strip():  # not an earlier report
                say(secrets.hide(f"The report replaces this in {termination_log}: {own}"))
            _write(termination_log, termination_message(result.report).encode())
        if output == "json":
            print(document, end="", file=sys.stderr)
        elif result.report.reason and not result.was_stopped:
            show_result(result)
        if failed and not session.stop_asked:
            if bundle:
                _write(bundle, _bundled(result, plan, secrets))
            if hold:
                say(f"Staying alive for {hold:g} s, so that you can log in. SIGTERM or Ctrl-C ends the wait.")
                signals.hold(hold)
    except signals.Stopped:
        pass
    except Exception as error:  # the command's own exit code must come through
        say(secrets.hide(internal_error(Check.RUN, error).findings[0].message))
    os._exit(result.run.exit_code)  # a thread may still be stuck on a reader or in the driver


def _result(session: Session) -> Result:
    record = Record(session.secrets.hide_arguments(session.plan.argv))
    try:
        signals.stop_on_signals()
        return session.run()
    except signals.Stopped as stop:
        say(f"Stopped by {signal_name(stop.number)}.")
        os._exit(128 + stop.number)
    except Exception as error:
        return session.secrets.hide_in(Result(internal_error(Check.RUN, error), record))


def _log_folder(folder: Path | None, traced: bool) -> LogFolder | None:
    try:
        return LogFolder(folder, traced=traced) if folder else None
    except OSError as error:
        problem = f"cannot write in {str(folder)!r}: {error.strerror}"
        raise click.BadParameter(problem, param_hint="--log-dir") from None


def _bundled(result: Result, plan: Plan, secrets: Secrets) -> bytes:
    from gpuvet.cli.bundle import write_bundle

    archive = io.BytesIO()
    write_bundle(archive, result.report, plan.root, plan.check_timeout, secrets.hide, result.to_json())
    return archive.getvalue()


def _write(file: Path, data: bytes) -> None:
    try:
        write_private(file, data, overwrite=True)
    except OSError as error:
        say(f"Cannot write {file}: {error.strerror}.")
