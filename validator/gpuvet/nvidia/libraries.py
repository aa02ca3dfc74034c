"""What the names of libraries say: whose they are, and which CUDA they belong to."""

import re

LIBCUDA, LIBCUDA_LINK, NVML = "libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1"

_TOOLKIT = (
    "cudart|cublas|cublasLt|nvblas|cufft|cufftw|curand|cusolver|cusolverMg|cusparse|cusparseLt|cufile|"
    "cufile_rdma|cupti|nvrtc|nvrtc-builtins|nvJitLink|nvfatbin|nvjpeg|nvvm|nvToolsExt|npp[a-z]{1,4}|"
    "cudnn[a-z_]{0,30}|nccl|nvshmem_host|cutensor|cutensorMg|cudss|nvinfer[a-z_0-9]{0,30}|cuobjclient"
)
_DRIVER = "cuda|cudadebugger|nvidia-[a-z0-9-]{1,30}|nvcuvid|nvoptix|(?:EGL|GLX|GLESv2|GLESv1_CM)_nvidia"
# A name as it stands among a file's strings. Rust's have no NUL behind them.
OPENED_AT_RUN_TIME = rf"lib(?=[cn])(?:{_TOOLKIT}|{_DRIVER})\.so(?:\.[0-9]{{1,3}}){{0,3}}"
# auditwheel and its forerunners put a hash in the names of the libraries that they bundle.
_NAME = re.compile(r"lib(?P<stem>.+?)(?:[-.][0-9a-f]{8})*\.so(?:\.(?P<version>[0-9]{1,6}(?:\.[0-9]+)*))?")
_TOOLS = r"checkpoint|pcsamplingutil|nvperf_\w+|nvtx3interop|cuinj64|accinj64|nvshmem_\w+|nvonnxparser"

# Libraries that call the GPU, and whose soname's version is that of CUDA.
_NUMBERED_AS_CUDA = re.compile("cudart|cublas|cublasLt|nvblas|nvjpeg|npp[a-z]{1,4}")
# For the others, the oldest CUDA with a given soname, as in NVIDIA's own wheels.
_OLDEST_CUDA = {("cufft", 11): "12", ("cufft", 12): "13", ("cusolver", 11): "11", ("cusolver", 12): "13"}
_OLDEST_CUDA |= {("cusparse", 11): "11", ("cusparse", 12): "12"}

# What PEP 600's manylinux wheels may take from the system, as auditwheel's policy lists it.
_MANYLINUX = re.compile(
    r"ld-linux[\w-]*\.so\.\d|ld64\.so\.\d|libc\.musl-\w+\.so\.1|lib(?:c|m|mvec|dl|rt|pthread|util|nsl|resolv|anl|"
    r"gcc_s|stdc\+\+|atomic|z|expat|X11|Xext|Xrender|ICE|SM|GL|gobject-2\.0|gthread-2\.0|glib-2\.0)\.so\.\d+"
)


def stem(name: str) -> str:
    """Turn libcublas.so.12 into cublas."""
    found = _NAME.fullmatch(name)
    return found["stem"] if found else name


def from_driver(name: str) -> bool:
    """The driver brings it, or NVIDIA's runtime mounts it into a container."""
    return re.fullmatch(_DRIVER, stem(name)) is not None


def from_toolkit(name: str) -> bool:
    return re.fullmatch(f"{_TOOLKIT}|{_TOOLS}", stem(name)) is not None


def from_any_linux(name: str) -> bool:
    """A loader anywhere but in its usual place, as with Nix or Homebrew, is not on every system."""
    return _MANYLINUX.fullmatch(re.sub("^/lib(?:64)?/", "", name)) is not None


def toolkit_of(name: str) -> str | None:
    """As `cuda_of`, and also for compilers, which load on any driver but make code for their own CUDA."""
    found = _NAME.fullmatch(name)
    compiler = found and found["version"] and found["stem"] in ("nvrtc", "nvJitLink")
    return found["version"].partition(".")[0] if found and compiler else cuda_of(name)


def cuda_of(name: str) -> str | None:
    """Return the CUDA version that a library of this name needs at least: "12", or "10.2" before 11."""
    found = _NAME.fullmatch(name)
    if not (found and found["version"]):
        return None
    major, *rest = found["version"].split(".")
    if not _NUMBERED_AS_CUDA.fullmatch(found["stem"]):
        return _OLDEST_CUDA.get((found["stem"], int(major)))
    return f"{major}.{rest[0][:2]}" if int(major) < 11 and rest else major
