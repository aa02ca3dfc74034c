"""What the dynamic loader and shells say."""

import re

from gpuvet.model.reasons import Reason as R
from gpuvet.model.symptoms import Symptom, Weight
from gpuvet.nvidia.causes import NO_LIBCUDA, NO_NVML
from gpuvet.nvidia.messages.patterns import LogPattern, failure

_LIBRARY = r"(?<![\w+.-])(?P<library>[\w+.-]{1,80}\.so(?:\.\d{1,4}){0,3})"
# A program that only warns has gone on without the library.
_OPTIONAL = (
    r"^(?!\W*(?:\w+\W+)?\w*(?:Error|Exception):)"
    r".*?(?:warn|(?<!/)\b(?:info|debug)\b(?!/)|(?-i:\b[WI]\d* )|ignor|skipp|dlerror|load library failed)"
)


def _missing(found: re.Match[str]) -> Symptom:
    library = found["library"]
    if library == "libcuda.so":
        note = "A driver need not provide this name: only libcuda.so.1 is promised."
        return Symptom(
            (R.MISSING_LIBRARY, *NO_LIBCUDA), note, "Link libcuda.so to the driver's libcuda.so.1."
        )
    if library.startswith(("libcuda.so", "libnvidia-ml.so")):
        return Symptom(NO_LIBCUDA if "cuda" in library else NO_NVML)
    return Symptom((R.MISSING_LIBRARY,), f"The loader cannot find {library}.")


def _undefined(found: re.Match[str]) -> Symptom:
    symbol = found["symbol"]
    if re.search(r"/stubs/lib(?:cuda|nvidia-ml)\.so[.\d]*: $", found.string[: found.start()]):
        return Symptom((R.STUB_LIBCUDA,))
    if re.match(r"cu[A-Z]|nvml[A-Z]", symbol):
        return Symptom((R.DRIVER_TOO_OLD, R.STUB_LIBCUDA), f"The driver's library lacks {symbol}.")
    return Symptom((R.LIBRARY_VERSION_SKEW,), f"A library of another version loads, and lacks {symbol}.")


_LOADER = (
    LogPattern(rf"«while loading shared libraries»: (?:\S{{0,200}}/)?{_LIBRARY}: cannot open", _missing),
    LogPattern(rf"{_LIBRARY}(?: \(deleted\))?: «cannot open shared object»", _missing, unless=_OPTIONAL),
    LogPattern(r"(?P<library>«libcuda»\.so\.1): cannot open shared object", _missing),
    LogPattern(rf"{_LIBRARY} => not found", _missing, ("not found",)),
    LogPattern(rf"«Error loading shared library» {_LIBRARY}: No such", _missing),
    LogPattern(
        rf"(?:Library|Could not load library) {_LIBRARY} is «not found or cannot be loaded»", _missing
    ),
    LogPattern(rf"«Unable to load any of» \{{{_LIBRARY}", _missing),
    LogPattern(rf"{_LIBRARY}\S{{0,10}} «not found in the system path»", _missing),  # PyTorch's wording
    LogPattern(r"«Could not find module» '(?P<library>(?:cu|nv)[\w-]{1,40}\.dll)'", _missing),
    LogPattern(rf"«Failure finding» \W{_LIBRARY}", _missing),  # cuda.pathfinder's wording
    LogPattern(
        r"«WinError» 126\]…Error loading \S{0,200}?\b(?P<library>\w{0,20}(?:cu|nv)\w{1,40}\.dll)", _missing
    ),
    LogPattern(r"(?P<library>«libcuda»\.so) cannot found", _missing),  # Triton's wording
    failure(
        r"version \W(?P<needed>(?:GLIBC|GLIBCXX|CXXABI)_(?:[\d.]{1,12}|ABI_\w{1,20}))\W not found",
        R.GLIBC_TOO_OLD,
        "The program needs {needed}, which the system's library lacks.",
        keys=("version GLIBC", "version CXXABI", "not found required by"),
    ),
    failure(
        r"\b(?:«GLIBC»(?:XX)?|«CXXABI»)[_\s]?\d[\d.]{1,10}\W{0,2}(?:is |was )?(?:not found|missing)"
        r"|«Failed dependencies»: lib(?:c|m|stdc\+\+)\.so\.6\(GLIBC|\(GLIBC(?:XX)?_[\d.]+\)\S* is needed by",
        R.GLIBC_TOO_OLD,
        weight=Weight.VAGUE,
    ),
    failure(r"«version .lib»(?:cu|nv)[\w.]{1,40}\W not found", R.LIBRARY_VERSION_SKEW),
    LogPattern(r"«undefined symbol»: (?P<symbol>\w{1,120})", _undefined, unless=_OPTIONAL),
    failure(r"symbol \w+,? version lib\S+ «not defined in file»", R.LIBRARY_VERSION_SKEW),
    failure(r"«libcuda»\.so[.\d]*: (?:file too short|invalid ELF header)", R.BROKEN_LIBCUDA),
    failure(r"«wrong ELF class»", R.WRONG_ARCHITECTURE, unless=f"{_OPTIONAL}|load err"),
    failure(
        r"(?:exec /\S+|binary file|process caused|Errno 8\]):? \"?«exec format error»", R.WRONG_ARCHITECTURE
    ),
)
_SHELLS = (
    failure(
        r"(?:^|\d |signal: |error: |signal \d+ \()"
        r"(?:«Segmentation fault»|«Illegal instruction»|«Bus error»)"
        r"(?= \(core dumped\)|\)|$|:| \S*/)"
        r"|(?:received|with|by) signal \W?«SIGSEGV»|^«SIGSEGV»: segmentation|Signal 11 \(«SIGSEGV»\)",
        R.CRASHED,
        weight=Weight.AFTERMATH,
        wraps=False,
    ),
    # Windows' codes for an access violation and an illegal instruction.
    failure(r"(?:«exit status»|«exit code») 0xc00000(?:05|1d)\b", R.CRASHED, weight=Weight.AFTERMATH),
    failure(r"«Segmentation fault» \(core dumped\)", R.CRASHED, weight=Weight.AFTERMATH),
)
PATTERNS = (*_LOADER, *_SHELLS)
