"""The `kubectl-gpuvet` command."""

import sys
from typing import Any

import click

from gpuvet import __version__
from gpuvet.diagnose.outcome import EXIT_CODES, INTERRUPTED
from gpuvet.model.reasons import Verdict
from gpuvet_operator.plugin.commands import COMMANDS
from gpuvet_operator.plugin.options import cluster_options
from gpuvet_operator.plugin.output import Refused, prepare_streams, tell

_FROM_THE_EXTRA = ("aiohttp", "kubernetes", "pydantic", "yaml")


class _Plugin(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Ctrl-C and uncaught exceptions would exit 1, which callers read as a failed node."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing and missing.partition(".")[0] in _FROM_THE_EXTRA:
                raise Refused(
                    f"kubectl gpuvet needs the package {missing}, which comes with gpuvet's operator extra. "
                    "Install gpuvet[operator]; from a clone, that is: pip install '.[operator]'"
                ) from None
            tell(f"Error: gpuvet raised {type(error).__name__}: {error}")
            sys.exit(EXIT_CODES[Verdict.UNKNOWN])


@click.group(
    cls=_Plugin,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@cluster_options
@click.version_option(__version__, message="gpuvet %(version)s")
def plugin() -> None:
    """Whether CUDA works on a cluster's GPU nodes.

    Commands exit 0 if the nodes passed, 1 if one failed, 2 on bad usage or if the cluster cannot be read,
    and 3 if there is no verdict.
    """


def main() -> None:
    prepare_streams()
    plugin(prog_name="kubectl gpuvet")


if __name__ == "__main__":
    main()
