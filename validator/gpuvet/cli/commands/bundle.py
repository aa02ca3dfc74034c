"""`gpuvet bundle`."""

import io
import json
import os
import sys
import time
from pathlib import Path
from typing import NoReturn

import click

from gpuvet.cli.bundle import write_bundle
from gpuvet.cli.commands.common import output_option
from gpuvet.cli.private_file import write_private
from gpuvet.cli.this_machine import examine, read_env_files, root_option, timeout_option
from gpuvet.collect.host import stages
from gpuvet.collect.host.recording.capture import capturing
from gpuvet.collect.host.recording.model import Recording, Run
from gpuvet.collect.host.recording.privacy import anonymous
from gpuvet.collect.process.secrets import Secrets
from gpuvet.diagnose.outcome import EXIT_CODES
from gpuvet.model.text import plain


@click.command(short_help="Write one archive to attach to a bug report.")
@click.argument("file", type=Path, required=False)
@output_option
@root_option
@timeout_option
@click.option(
    "--env-file",
    "env_files",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="Keep the values in this file out.",
)
def bundle(
    file: Path | None, output: str, root: Path, timeout: float, env_files: tuple[Path, ...]
) -> NoReturn:
    """Check this machine, and write FILE: one archive to attach to a bug report. Exits as check does."""
    secrets = Secrets.of(read_env_files(env_files), os.environ, whole_files=True)
    with capturing() as capture:
        report = secrets.hide_in(examine(stages.Options(root, timeout)))
    probes = secrets.hide_in(capture.probes())
    run = Run("bundle", ("gpuvet", "check"), probes, report.to_json(), as_root=os.geteuid() == 0)
    recording = anonymous(Recording(runs=(run,)))
    file = file or Path(time.strftime("gpuvet-bundle-%Y%m%d-%H%M%S.tar.gz"))
    archive = io.BytesIO()
    names = write_bundle(archive, report, root, timeout, secrets.hide, report.to_json(), recording)
    try:
        write_private(file, archive.getvalue(), overwrite=False)
    except OSError as error:
        raise click.BadParameter(
            f"cannot create {str(file)!r}: {error.strerror}", param_hint="FILE"
        ) from None
    if output == "json":
        print(json.dumps(report.to_json() | {"bundle": {"path": str(file), "files": names}}, indent=2))
    else:
        print(f"Wrote {plain(str(file))} ({report.headline}). It holds paths; look before you share it.")
    sys.exit(EXIT_CODES[report.verdict])
