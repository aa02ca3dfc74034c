"""Runs as the portable Python starts, and undoes the two things that even `-I` lets happen."""

import os
import sys

if "lc_ctype" in sys._xoptions:  # the launcher started us
    sys.executable = sys.orig_argv[0]  # PYTHONEXECUTABLE may have named the image's own
    if (original := sys._xoptions["lc_ctype"]) is True:  # no value: it was unset
        os.environ.pop("LC_CTYPE", None)
    else:
        os.environ["LC_CTYPE"] = original
