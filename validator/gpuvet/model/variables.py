"""Which environment variables gpuvet records, and which it hides if a command prints them."""

import re

from gpuvet.model.redaction import secret_spans
from gpuvet.model.redaction.names import Secrecy, describes, is_path, is_secret, looks_random, secrecy

_SHORT = 6

# The only variables whose values a bundle lists.
KNOWN_TO_MATTER = (
    "CUDA_DEVICE_ORDER",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_VERSION",
    "CUDA_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVIDIA_DISABLE_REQUIRE",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_REQUIRE_CUDA",
    "NVIDIA_VISIBLE_DEVICES",
    "PATH",
)


def is_secret_variable(name: str, value: str) -> bool:
    """Whether it is named like a secret, holds one, or is an unexplained string of random characters."""
    if name in KNOWN_TO_MATTER or (len(value) < _SHORT and secrecy(name) is not Secrecy.CERTAIN):
        return False
    is_random = looks_random(value) and not describes(name) and " " not in value
    return is_random or is_secret(name, value) or any(secret_spans(value))


def may_be_private(name: str, value: str) -> bool:
    """Env files are where people keep secrets, so there a value is shown only if it is plainly a setting."""
    is_setting = name in KNOWN_TO_MATTER or describes(name) or is_everyday_value(value) or is_path(value)
    return not is_setting or is_secret_variable(name, value)


def is_everyday_value(value: str) -> bool:
    """Whether it is a word, a number or so short that hiding it would blank unrelated text."""
    word, number = r"[A-Z]?[a-z]{1,11}|[A-Z]{1,12}", r"-?\d{1,7}(?:[.,]\d{1,7})*(?:e-?\d{1,2})?"
    return len(value) < _SHORT or bool(re.fullmatch(rf"{word}|{number}|(?:cuda:|b?float|sm_)\d+", value))
