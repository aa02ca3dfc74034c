"""What a program that is started here runs on."""

import os
import re


def cpu() -> str:
    return os.uname().machine


def glibc() -> str | None:
    """The version that this process has loaded, so in a container it is the image's. None under musl."""
    try:
        found = re.match(r"glibc ([0-9]+\.[0-9]+)", os.confstr("CS_GNU_LIBC_VERSION") or "")
    except (ValueError, OSError):
        return None
    return found[1] if found else None
