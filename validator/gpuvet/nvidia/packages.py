"""What the names of Python and conda packages say of CUDA, and which build to install for which CUDA."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpuvet.nvidia.libraries import cuda_of, from_any_linux, from_toolkit, stem

_CUDA_IN_A_NAME = re.compile(r"(?:^|[-+._])cu(?:da)?-?(?:(1\d)x?|(1\d|[89])(\d))(?![a-z0-9])")
_FOR_A_MAJOR = re.compile(r"-cu1\d$")
# Their own version is that of CUDA.
_NUMBERED_AS_CUDA = ("cuda-toolkit", "cuda-version", "cudatoolkit", "nvidia-cuda-runtime", "nvidia-cublas")
_LIBRARIES = (
    "cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|npp|nvfatbin|nvjitlink|nvjpeg"
)
_TOOLKIT = re.compile(
    rf"(?:nvidia-|lib)?(?:{_LIBRARIES}|nvshmem\d?|nvtx|nvvm)(?:-cu1\d|-dev|-static)?|cudatoolkit(?:-dev)?|"
    r"nvidia-cuda-.+|nsight-.+"
)
_TOOLKIT_IN_CONDA = re.compile(r"cuda-(?!bindings|python|core|tile|quantum).+")  # on PyPI, anyone's
# Libraries for networks and hardware, whose CUDA plugins are skipped if they cannot load.
_CUDA_OPTIONAL = re.compile(r"(?:lib)?(?:ucx|ucc|openmpi|mpich|mvapich|fabric|hwloc|ffmpeg)\d?(?:-cu1\d)?")
# The libraries of packages that are not named after them.
_SUPPLIES = {
    "torch": r"torch\w*|c10\w*|caffe2\w*|shm|gomp",
    "tensorflow": r"tensorflow\w*",
    "pyarrow": r"arrow\w*|parquet",
    "cudaruntime": "cudart",
    "nvtx": "nvToolsExt|nvtx3interop",
    "cublas": "nvblas",
    "tensorrt": r"nvinfer\w*|nvonnxparser",
}
_WHEELS = {"cudart": "cuda-runtime", "nvrtc": "cuda-nvrtc", "cupti": "cuda-cupti", "cublasLt": "cublas"}
_KEEP_THE_SUFFIX = ("cudnn", "nccl", "cusparselt")  # from CUDA 13 on, NVIDIA's other wheels have none


def name_in(requirement: str) -> str:
    return re.sub("[_.]", "-", re.split(r"[^\w.-]", requirement)[0].lower())


def cuda_in_name(text: str) -> str | None:
    """Read names and local versions, such as cupy-cuda12x, faiss-gpu-cu12 and 2.6.0+cu124."""
    found = _CUDA_IN_A_NAME.search(text.lower())
    return (found[1] or f"{found[2]}.{found[3]}") if found else None


def cuda_required_by(requirement: str) -> str | None:
    """Return the major version of CUDA to which a requirement, of pip or of conda, ties a package."""
    name = name_in(requirement)
    if name not in _NUMBERED_AS_CUDA:
        return cuda_in_name(name)
    lowest = re.search(r"(?:[=~>]=|[^<!]=| )\s*(\d{1,2})\b", requirement)
    return lowest[1] if lowest else None


def is_toolkit(name: str, *, conda: bool) -> bool:
    """A part of NVIDIA's toolkit, which other packages use. pip leaves unused ones behind."""
    return bool(_TOOLKIT.fullmatch(name.partition("_")[0]) or (conda and _TOOLKIT_IN_CONDA.fullmatch(name)))


def has_optional_cuda(name: str) -> bool:
    return _CUDA_OPTIONAL.fullmatch(name) is not None


def without_cuda_tag(name: str) -> str:
    """Turn nixl-cu12 and nixl-cu13 into one name."""
    return _CUDA_IN_A_NAME.sub("", name)


def supplier(library: str, requirements: tuple[str, ...]) -> str | None:
    """Name the dependency that brings a library. Only names are compared: nothing is downloaded."""
    if from_any_linux(library):
        return "any manylinux system"
    short = stem(library)
    for requirement in requirements:
        name = name_in(requirement)
        listed_extras = re.match(r"[\w.-]+\[([\w\s,.-]*)\]", requirement)
        words = [w for w in name.split("-") if not re.fullmatch(r"nvidia|libs?|cu(da)?\d+x?", w)]
        if _FOR_A_MAJOR.search(name) and int(name[-2:]) < int(float(cuda_of(library) or 0)):
            continue
        own = "".join(words).replace("pytorch", "torch")
        names = {own.removeprefix("lib"), own.removeprefix("cuda")}
        if listed_extras and own == "cudatoolkit":
            names = {extra.strip().lower() for extra in listed_extras[1].split(",")}
        brings_cuda = "torch" in names or "all" in names or name == "cudatoolkit"
        named = any(len(n) > 2 and re.sub("[-_]", "", short.lower()).startswith(n) for n in names)
        listed = any(re.fullmatch(_SUPPLIES[n], short) for n in {own, *names} if n in _SUPPLIES)
        if named or listed or (brings_cuda and from_toolkit(library)):
            return f"its dependency {name}"
    return None


def wheel_with(library: str, cuda: int) -> str | None:
    """Return the requirement for NVIDIA's wheel that holds a library."""
    short = stem(library)
    name = _WHEELS.get(short) or re.sub(r"^(npp|cudnn).*", r"\1", short.lower())
    if cuda < 11 or not (short in _WHEELS or re.fullmatch(_LIBRARIES, name)):
        return None
    version = re.search(r"\.so\.(\d+)", library)
    pin = f"=={version[1]}.*" if version and name == "cudnn" else ""
    return f"nvidia-{name}{f'-cu{cuda}' if cuda < 13 or name in _KEEP_THE_SUFFIX else ''}{pin}"


class TorchIndex(NamedTuple):
    name: str
    cuda: str
    archs: range  # what its newest PyTorch is built for


# In the order of preference, with the lists of architectures in PyTorch's build scripts.
TORCH_INDEXES = (
    TorchIndex("cu130", "13.0", range(75, 122)),
    TorchIndex("cu126", "12.6", range(50, 91)),
    TorchIndex("cu128", "12.8", range(75, 122)),
    TorchIndex("cu118", "11.8", range(50, 91)),
)
TORCH_INDEX_URL = "https://download.pytorch.org/whl/"
FROM_TORCH_INDEX = ("torch", "torchvision", "torchaudio", "torchcodec", "xformers")

# For a package, by its name, the requirement that gets its build for each major version of CUDA. Those with
# a version were checked by inspecting PyPI's wheel, and the others name their CUDA.
_BUILDS: dict[str, dict[int, str]] = {
    r"cupy-cuda\d+x?": {11: "cupy-cuda11x", 12: "cupy-cuda12x", 13: "cupy-cuda13x"},
    r"jax-cuda\d+-(?:plugin|pjrt)": {12: "jax[cuda12]", 13: "jax[cuda13]"},
    r"cuda-(?:bindings|python)": {11: "cuda-bindings==11.*", 12: "cuda-bindings==12.*"},
    r"faiss-gpu-cu\d+": {11: "faiss-gpu-cu11", 12: "faiss-gpu-cu12"},
    r"tensorrt-cu\d+(?:-bindings|-libs)?": {11: "tensorrt-cu11", 12: "tensorrt-cu12", 13: "tensorrt-cu13"},
    "tensorflow": {11: "tensorflow[and-cuda]==2.14.*"},
    "onnxruntime-gpu": {11: "onnxruntime-gpu==1.18.*", 12: "onnxruntime-gpu==1.26.*"},
    "ctranslate2": {11: "ctranslate2==3.24.*"},
    "xgboost": {11: "xgboost==2.0.*", 12: "xgboost==3.2.*"},
    "warp-lang": {12: "warp-lang==1.17.*"},
}
_ONLY_FOR = {"faiss-gpu-cu11": range(70, 90), "faiss-gpu-cu12": range(70, 90)}  # they have no PTX


def build_for(name: str, cuda: int, archs: Iterable[int]) -> str | None:
    """Return a pip requirement for a package's build for a major version of CUDA, and for these GPUs."""
    for pattern, builds in _BUILDS.items():
        if re.fullmatch(pattern, name):
            build = builds.get(cuda)
            return None if build in _ONLY_FOR and not set(archs) <= set(_ONLY_FOR[build]) else build
    # NVIDIA and RAPIDS publish each of these for both.
    return f"{name[:-2]}{cuda}" if name.endswith("-cu13") and cuda == 12 else None
