"""The files in which pip and conda describe a package."""

import re

from gpuvet.model.programs import Distribution, Installer

_MOST_REQUIREMENTS, _LONGEST_FIELD = 1000, 300
_LISTS_FILES = re.compile(r"\.dist-info/RECORD$|/conda-meta/[^/]+\.json$")
_DESCRIBES = (".dist-info/METADATA", "/pyvenv.cfg", "/info/index.json")
# Python reads these only at the top of a site. Elsewhere a .pth is a checkpoint of PyTorch's.
_EXTENDS_THE_PATH = re.compile(r"-packages/[^/]+(?:\.pth|_finder\.py)$")


def is_metadata(path: str) -> bool:
    return path.endswith(_DESCRIBES) or bool(_LISTS_FILES.search(path) or _EXTENDS_THE_PATH.search(path))


def abridged(path: str, text: bytes) -> bytes:
    """Leave out what is never read, since an image's metadata is kept in memory."""
    if _LISTS_FILES.search(path):
        return b"\n".join(listed_binaries(text))
    return _headers(text) if path.endswith("/METADATA") else text


def listed_binaries(text: bytes) -> list[bytes]:
    """Return the libraries and programs in a RECORD, or in a record of conda-meta."""
    fields = re.split(rb'[",\r\n]', text.partition(b'"paths_data"')[0])
    return [field for field in fields if b".so" in field or b"bin/" in field]


def _headers(text: bytes) -> bytes:
    return re.split(rb"\n\r?\n", text, maxsplit=1)[0]


def of_wheel(folder: str, metadata: bytes, environment: str = "") -> Distribution:
    """`folder` is the name of its .dist-info."""
    text = _headers(metadata).decode(errors="replace")

    def values(field: str) -> list[str]:
        return re.findall(rf"(?im)^{field}:[ \t]*(.{{1,{_LONGEST_FIELD}}})", text)[:_MOST_REQUIREMENTS]

    name, _, version = folder.removesuffix(".dist-info").partition("-")
    requirements = [line.partition(";") for line in values("Requires-Dist")]
    return Distribution(
        normalized(next(iter(values("Name")), name)),
        next(iter(values("Version")), version).strip(),
        environment=environment,
        requires=tuple(wanted.strip() for wanted, _, marker in requirements if "extra" not in marker),
        extras_require=tuple(wanted.strip() for wanted, _, marker in requirements if "extra" in marker),
    )


def of_conda_record(file: str, environment: str) -> Distribution:
    """`file` is NAME-VERSION-BUILD.json."""
    name, version, *_ = [*file.rsplit("-", 2), ""]
    return Distribution(name, version, Installer.CONDA, environment)


def normalized(name: str) -> str:
    """As PEP 503 has it."""
    return re.sub(r"[-_.]+", "-", name.strip()).lower()
