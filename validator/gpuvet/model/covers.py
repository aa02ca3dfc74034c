"""What a workload's probe asks the operator to mount over, so that the image's command can be recorded."""

import posixpath
from dataclasses import dataclass

EVIDENCE = "covers"  # the key under which a finding carries them
MOST_PATHS, _LONGEST_PATH = 64, 256  # they are kept in an annotation and in the node's report


@dataclass(frozen=True)
class Covers:
    files: tuple[str, ...]  # each gets the recorder in its place
    folders: tuple[str, ...] = ()  # each is emptied

    @property
    def usable(self) -> bool:
        paths = (*self.files, *self.folders)
        return (
            bool(self.files) and len(set(paths)) == len(paths) <= MOST_PATHS and all(map(_mountable, paths))
        )


def _mountable(path: str) -> bool:
    tidy = path != "/" and path == posixpath.normpath(f"/{path.lstrip('/')}") and path.isprintable()
    return tidy and len(path) <= _LONGEST_PATH and ":" not in path and not path.startswith("/.gpuvet")
