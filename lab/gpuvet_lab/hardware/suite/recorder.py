"""`recorder.py FILE MODULE ARGS` runs `python -m MODULE ARGS`, and writes the driver's answers to FILE."""

import json
import runpy
import sys
from pathlib import Path

from gpuvet.collect.host.recording.capture import capturing
from gpuvet.model.codec import encode

if __name__ == "__main__":
    file, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    with capturing() as capture:
        try:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        finally:
            file.write_text(json.dumps(encode(capture.probes())))
