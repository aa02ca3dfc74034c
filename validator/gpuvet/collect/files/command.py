"""Which programs an image's entrypoint and command are known to start."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

# Each goes on to start its first argument that is no option, and leaves the loader's path alone.
_WRAPPERS = re.compile(r"tini(-static)?|docker-init|dumb-init|catatonit|env|exec|nvidia_entrypoint\.sh")
_SHELLS = ("sh", "bash", "dash")
_SHELL_SYNTAX = re.compile(r"[;&|`\n]")  # with more than one command, the first may prepare for the rest
_PLAIN_OPTIONS = ("--", "-g", "-s", "-v", "--single-child")
_MOST_WORDS, _LONGEST_LINE = 16, 4096


def started_by(words: Sequence[str]) -> Iterator[str]:
    """Yield the first word, and each that it is sure to start. What follows any other is its argument."""
    left = list(words[:_MOST_WORDS])
    while left and "=" not in left[0]:  # a variable may change the loader's path
        yield (word := left.pop(0))
        name = posixpath.basename(word)
        if name in _SHELLS and left[1:] and left[0] == "-c" and not _SHELL_SYNTAX.search(left[1]):
            try:
                left = shlex.split(left[1][:_LONGEST_LINE])[:_MOST_WORDS]
            except ValueError:
                return
        elif _WRAPPERS.fullmatch(name):
            while left and left[0] in _PLAIN_OPTIONS:
                del left[0]
        else:
            return
