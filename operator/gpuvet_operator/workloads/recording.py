"""The second run of a workload, for when its verdict turns on the image's ENTRYPOINT and CMD.

No API tells them. So a container of the image is started with no command of ours, and with a recorder
mounted over every file through which the image's code could start. The first run's probe has listed those.
"""

import re

from gpuvet.model.codec import DecodeError, decode
from gpuvet.model.covers import EVIDENCE, Covers
from gpuvet.model.report import Report
from gpuvet_operator.api.pod import Pod
from gpuvet_operator.api.request import Recording

# containerd and CRI-O give NAME@DIGEST, or the bare ID of an image that came from no registry.
_IMAGE_ID = re.compile(r"(?:docker(?:-pullable)?://)?((?:[\w.:/-]{1,255}@)?sha256:[0-9a-f]{64})", re.ASCII)


def recording_asked_for(report: Report, pod: Pod) -> Recording | None:
    asked, image = pod.request, _IMAGE_ID.fullmatch(pod.stages[-1].image_id)
    if asked is None or asked.recording or not (image and report.reason):
        return None
    try:
        covers = decode(Covers, report.findings[0].evidence.get(EVIDENCE), EVIDENCE)
    except DecodeError:
        return None
    return Recording(image[1], asked.spec, covers) if covers.usable else None
