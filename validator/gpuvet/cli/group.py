"""The base of both commands, `gpuvet` and `kubectl gpuvet`."""

import sys
from typing import Any

import click

from gpuvet.diagnose.outcome import EXIT_CODES, INTERRUPTED
from gpuvet.model.reasons import Verdict
from gpuvet.model.redaction import redact
from gpuvet.model.text import plain


class Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Ctrl-C and uncaught exceptions would exit 1, which callers read as a failed machine."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except click.ClickException as error:
            error.message = redact(error.message)  # type: ignore[misc]  # it may repeat the arguments
            raise
        except click.exceptions.Exit:
            raise
        except Exception as error:
            if refusal := self.refusal_for(error):
                raise refusal from None
            print(plain(f"Error: gpuvet raised {type(error).__name__}: {error}"), file=sys.stderr)
            sys.exit(EXIT_CODES[Verdict.UNKNOWN])

    def refusal_for(self, error: Exception) -> click.ClickException | None:
        """What to tell the user instead, if the error is no bug."""
        return None
