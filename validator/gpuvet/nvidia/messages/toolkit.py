"""What the toolkit's compilers and libraries say, and the packages that build against them."""

from gpuvet.model.reasons import Reason as R
from gpuvet.model.symptoms import Weight
from gpuvet.nvidia.causes import NO_LIBCUDA
from gpuvet.nvidia.messages.grammar import ABSENT, CANNOT, DOES_WITHOUT, LOAD, WARNS, phrase
from gpuvet.nvidia.messages.patterns import X_Y, failure

CPU_BUILD = "The package was built without CUDA."
_GET_THE_TOOLKIT = (
    "Install the toolkit, as in a devel image. Point CUDA_HOME at it, and put its bin folder on PATH."
)
_TOOLS = (
    "nvcc",
    "ptxas",
    "cuobjdump",
    "nvlink executable",
    "cudadevrt",
    "CUDA toolkit",
    "CUDA compiler",
    "CUDA headers",
    "CUDA installation",
    "CUDA path",
    "CUDA root",
    "CUDA home",
    "cuda_runtime",
)
_TOOL = rf"(?:{'|'.join(_TOOLS).replace(' ', '_? ')})(?:\.h|\.exe| executable| binary| compiler)?(?![\w-])"
_HEADER = r"(?:cu(?:da|blas|dnn|fft|rand|solver|sparse|b/)|nccl|nvrtc|nvml|crt/|vector_types|mma\.h)"
_MATH = ("cuBLAS", "cuDNN", "cuFFT", "cuRAND", "cuSOLVER", "cuSPARSE")
_A_LIBRARY = f"(?:{'|'.join(_MATH)})"
_BUILT = ("compiled", "built", "linked", "installed")
_WITH_CUDA = r"(?:support for )?(?:CUDA|GPU|NVIDIA|cuDNN|NCCL)(?!s? (?:version|arch|compute|with|\d))"

_BUILDS = (  # cudarc, nvcc, NVRTC and ptxas
    failure(
        rf"«Unsupported cuda toolkit» version\W{{0,3}}(?:CUDARC_CUDA_VERSION=)?(?P<toolkit>{X_Y}|\d{{4,5}})",
        R.LIBRARY_VERSION_SKEW,
        "The package does not know the installed toolkit, {toolkit}.",
        fix="Upgrade the package that refuses it (in Rust, cudarc), or build with a toolkit that it knows.",
    ),
    failure(
        r"«Unsupported gpu architecture» '(?P<target>\w{1,20})'"
        r"|Value '\w+' is «not defined for option 'gpu»-|«invalid value for --gpu-architecture»"
        r"|«Unknown CUDA arch» \([\d.+PTX]+\)",
        R.LIBRARY_VERSION_SKEW,
        "The toolkit cannot build for the GPU that was asked for.",
        fix="Use a toolkit that supports the GPU, or take that target out of the build.",
    ),
    failure(
        r"«ld: cannot find -l»(?P<linked>(?:cu|nv)\w{1,30})",
        R.MISSING_LIBRARY,
        "The linker cannot find lib{linked}.so.",
        fix="Put its folder on LIBRARY_PATH. For libcuda that is the toolkit's stubs folder, which must stay "
        "off LD_LIBRARY_PATH.",
    ),
    failure(
        r"«nvrtc: error: failed to» (?:load builtins|open)|«Failed to import CuPy»"
        r"|«CuPy is not correctly installed»"
        r"|«NVRTC_ERROR_BUILTIN_OPERATION»",
        (R.MISSING_LIBRARY, R.LIBRARY_VERSION_SKEW),
        weight=Weight.VAGUE,
    ),
    failure(
        r"«nvcc»\W{1,3}(?:command )?not found|«Failed to execute `nvcc»|`«nvcc» --version` failed"
        r"|«No such file or directory»: '\S*\bnvcc'",
        R.MISSING_PATH,
        "The build finds no nvcc.",
        fix=_GET_THE_TOOLKIT,
        weight=Weight.VAGUE,
        unless="checking for",
    ),
    failure(
        rf"«cannot open source file» \"{_HEADER}|n.?t «find a suitable version of ptxas»"
        rf"|«fatal error»: '?{_HEADER}[\w/]{{0,30}}\.(?:h|cuh)(?:: No such file|' file not found)"
        r"|«No PTX compilation provider» is available|«No CMAKE_CUDA_COMPILER could» be found"
        r"|«CUDA_HOME environment variable» is not set|Exception: «CUDA_HOME» does not exist",
        R.MISSING_PATH,
        "The toolkit, or a header or a compiler of it, is missing.",
        fix=_GET_THE_TOOLKIT,
    ),
    phrase(
        rf"(?:{LOAD}|{CANNOT} (?:launch|execute|run)) (?:the |an? )?\W?{_TOOL}|\b{_TOOL}{ABSENT}",
        R.MISSING_PATH,
        *_TOOLS,
        note="The toolkit, or a part of it, is missing.",
        fix=_GET_THE_TOOLKIT,
        unless=f"{WARNS}|{DOES_WITHOUT}",
        until="driver_compiles",
    ),
    failure(
        r"«unsupported GNU version»!|«unsupported clang version»!"
        r"|«unsupported Microsoft Visual Studio» version!",
        R.LIBRARY_VERSION_SKEW,
        "The host's compiler is newer than the toolkit allows.",
        fix="Upgrade the toolkit, or give nvcc an older compiler with -ccbin.",
    ),
    failure(
        r"Error\W{1,3}(?:\w+: )?(?:«NVRTC_ERROR_COMPILATION»|«NVVM_ERROR»_\w"
        r"|«ptxas exited with non-zero»)"
        r"|«NVRTC Compilation failed»|«Compiling the CUDA compiler identification» source file \S+ failed"
        r"|errors? «detected in the compilation of» \W|«nvcc error while» (?:compiling|executing)"
        r"|«nvcc»(?:\.exe)?' failed with exit"
        r"|\.cuh?\(\d+\): «error: identifier» \S+ is undefined",
        (R.LIBRARY_VERSION_SKEW, R.MISSING_LIBRARY),
        "CUDA code does not compile. The compiler's own message tells whether the source is at fault.",
        weight=Weight.GENERAL,
    ),
    failure(
        r"Error: (?:\w+: )?…«ptxas too old»|«ptxas does not support» (?:CC|sm_)",
        R.LIBRARY_VERSION_SKEW,
        "The ptxas that was found is too old.",
        fix="Put a newer toolkit's bin folder first on PATH.",
        weight=Weight.VAGUE,
        unless="Falling back to the CUDA driver",
    ),
    phrase(
        rf"n[o']t (?:been )?(?:{'|'.join(_BUILT)}) (?:with|for) {_WITH_CUDA}"
        rf"|\b(?:compiled|built) without {_WITH_CUDA}|\b(?:CUDA|GPU)\b.{{0,30}}? «not enabled in this build»"
        r"|«doesn't have NCCL built in»|«implemented for CPU ONLY» build",
        R.LIBRARY_VERSION_SKEW,
        *(f"{verb} {word}" for verb in _BUILT for word in ("with", "for")),
        note=CPU_BUILD,
        fix="Install the package's CUDA build, or build it again where it finds the toolkit.",
        unless=rf"{WARNS}|{DOES_WITHOUT}|unavailable",
    ),
    failure(
        r"«Expected symbol in library»: ", (R.DRIVER_TOO_OLD, R.LIBRARY_VERSION_SKEW), weight=Weight.VAGUE
    ),
    failure(r"«NVRTC cannot be loaded»|«libNVVM cannot be found»", R.MISSING_LIBRARY),
    failure(r"«Unable to dynamically load the» \W{1,2}(?:nv)?cuda\W{1,2} shared", NO_LIBCUDA),
    failure(r"«Unable to dynamically load the» \W{1,2}(?!(?:nv)?cuda\W)\w+\W{1,2} shared", R.MISSING_LIBRARY),
)
_LIBRARIES = (
    # llama.cpp prints cuBLAS's own text for a status.
    failure(
        rf"{_A_LIBRARY}(?:«_STATUS_ALLOC_FAILED»|_«ALLOC_FAILED»)|«error: the resource allocation failed»",
        R.OUT_OF_MEMORY,
    ),
    failure(r"«_STATUS_ARCH_MISMATCH»|«requires an architectural feature absent»", R.NO_KERNEL_IMAGE),
    failure(
        r"«SERIALIZATION_VERSION failed»|«engine plan file is not compatible» with this version",
        R.LIBRARY_VERSION_SKEW,
        "The engine was built with another version of TensorRT.",
        fix="Build the engine again, with the TensorRT that is to load it.",
    ),
    failure(
        r"«CUDNN_STATUS_SUBLIBRARY»_(?:VERSION_MISMATCH|LOADING_FAILED)|«CUDNN_STATUS_VERSION_MISMATCH»",
        R.LIBRARY_VERSION_SKEW,
    ),
    failure(
        r"«CUDA Setup failed despite» GPU|«Required library version not found»: libbitsandbytes_cuda",
        (R.MISSING_LIBRARY, R.LIBRARY_VERSION_SKEW, R.GPU_NOT_INJECTED),
        weight=Weight.VAGUE,
    ),
    failure(
        r"«transport/nvls»\.cc:\d+ NCCL WARN Cuda failure|«Failed to bind NVLink SHARP»",
        R.FABRIC_NOT_READY,
        "NCCL cannot set up NVLink multicast, as when Fabric Manager was restarted with no reset of the "
        "GPUs.",
        fix="Stop Fabric Manager, reset the GPUs and start it again. NCCL_NVLS_ENABLE=0 does without it.",
    ),
    failure(
        r"CU[A-Z]{3,6}(?:«_STATUS_NOT_INITIALIZED»|«_STATUS_INTERNAL_ERROR»|«_STATUS_EXECUTION_FAILED»"
        r"|«_STATUS_INVALID_VALUE»)|«CUDA error: the library was not» initialized",
        (R.OUT_OF_MEMORY, R.LIBRARY_VERSION_SKEW, R.CRASHED),
        weight=Weight.VAGUE,
    ),
    failure(
        r"«unable to find an engine to» execute|«Unable to find a valid cuDNN» algorithm"
        r"|«Failed to get convolution algorithm»|Blas x?«GEMM launch failed»"
        r"|«No BLAS support» (?:in|for) stream|«StreamExecutor without BLAS» support",
        (R.OUT_OF_MEMORY, R.LIBRARY_VERSION_SKEW),
        weight=Weight.VAGUE,
    ),
    phrase(
        rf"{_A_LIBRARY}_? (?:internal_? error|(?:[a-z]{{1,12}}\s){{0,3}}launch failure"
        r"|(?:execution|initiali[sz]ation|allocation) (?:failed|error)"
        rf"|(?:has )?not (?:been )?initiali[sz]ed)|{CANNOT} create (?:an? |the )?{_A_LIBRARY} handle",
        (R.LIBRARY_VERSION_SKEW, R.OUT_OF_MEMORY),
        *_MATH,
        unless=WARNS,
        until=None,
        weight=Weight.GENERAL,
    ),
    failure(
        r"(?:«Cannot load libnvcuvid»|«Cannot load libnvidia-encode»)\.so",
        R.MISSING_LIBRARY,
        "The driver's video libraries do not load.",
        fix="In a container, add video to NVIDIA_DRIVER_CAPABILITIES. On a host, install those libraries.",
    ),
    failure(r"«support the required nvenc» API", R.DRIVER_TOO_OLD),
)
# Of cupy, numba and cuda-python.
_EXCEPTIONS = (
    "CUDARuntimeError",
    "CUDADriverError",
    "CudaAPIError",
    "CudaDriverError",
    "CUDAError",
    "nvJitLinkError",
)
# Wording that shows a failure of CUDA's, whatever the error. Those that are known are in `codes`.
_ANY_OTHER = failure(
    r"(?:^|Error: |\]:? )«CUDA error»(?:: (?!no error|none|success)[a-z]{2,} [a-z]| [1-9]\d{0,2} at )"
    r"|«CUDA driver error»: (?!no error)[a-z]|«CUDA runtime error» \([1-9]|«unhandled cuda error»"
    r"|(?:failed|error)\W{1,3}(?:«CUDA_ERROR»_(?!NOT_READY)[A-Z_]+|(?-i:«cudaError»[A-Z]\w+:))"
    r"|Check failed: …«cudaSuccess» \([1-9]|«ggml-cuda»\.cu:\d+: CUDA error"
    r"|«GGML_ASSERT»: \S*ggml-cuda|«terminated: CUDA error»|«Triton Error \[CUDA»\]: \w"
    r"|\b«CUDA error» (?:at|in) \S{1,200}(?:\d|\)):? \W?(?!no error|success|cudaSuccess)[a-z]"
    rf"|\b(?-i:{'|'.join(f'«{name}»' for name in _EXCEPTIONS)}): (?!\S*(?:SUCCESS|cudaSuccess))\S"
    rf"|(?:error|failed|failure|cuDNN)\W{{1,3}}{_A_LIBRARY}_STATUS_(?!SUCCESS)"
    r"|«cuFFT error»: CUFFT_(?!SUCCESS)|«CUDNN»(?:_FE)? failure [1-9]"
    rf"|«Check failed»: …{_A_LIBRARY}_STATUS_SUCCESS",
    R.COMPUTE_FAILED,
    weight=Weight.UNREAD,
    keys=tuple(f"{name} status" for name in _MATH),
    fix="Run `gpuvet check`. If it passes, run the program with CUDA_LAUNCH_BLOCKING=1 to find the call.",
    unless="driver shutting down|DEINITIALIZED|CudartUnloading:|Warning:",
)
PATTERNS = (*_BUILDS, *_LIBRARIES, _ANY_OTHER)
