"""What frameworks and servers say in their own words. CUDA's words, which they pass on, are in `codes`."""

import re

from gpuvet.model.reasons import Reason as R
from gpuvet.model.symptoms import Weight
from gpuvet.nvidia.causes import NO_CUDA, NO_DEVICE, NO_LIBCUDA, NO_NVML, TOO_FEW
from gpuvet.nvidia.messages.patterns import X_Y, failure
from gpuvet.nvidia.messages.toolkit import CPU_BUILD
from gpuvet.nvidia.remedies import RELOAD_UVM

# Ollama and llama.cpp try each libcuda and each of their builds in turn.
PROBING = re.compile(
    r"load (?:cudart|CUDA management) library|(?:cudaSetDevice|cuInit) err:"
    r"|ggml_cuda_init|load_backend|load err:"
)

_PYTORCH = (
    failure(
        r"«driver on your system is too old»(?: \(found version (?P<level>\d{4,5})\))?", R.DRIVER_TOO_OLD
    ),
    failure(
        r"«Found no NVIDIA driver» on your system", (*NO_LIBCUDA[:1], R.DRIVER_NOT_LOADED, *NO_LIBCUDA[1:])
    ),
    failure(r"«No CUDA GPUs are available»|«ProcessGroupNCCL is only supported» with GPUs", NO_DEVICE),
    failure(
        r"AssertionError: «Invalid device id»|«device < num_gpus» INTERNAL ASSERT FAILED"
        r"|«deserialize object on CUDA device» \d+ but|«Invalid CUDA 'device»=[\d,]+' requested",
        (R.DEVICES_HIDDEN, R.GPU_NOT_INJECTED, R.GPU_COUNT_MISMATCH),
        "The program asked for a GPU that it cannot see.",
        weight=Weight.VAGUE,
    ),
    failure(
        r"«CUDA driver initialization failed»",
        (R.UVM_UNAVAILABLE, R.DRIVER_TOO_OLD, R.FABRIC_NOT_READY, R.GPU_NOT_INJECTED, R.COMMAND_FAILED),
        fix=RELOAD_UVM,
    ),
    failure(
        r"sm_\d+a? is «not compatible with the current PyTorch»|«PyTorch no longer supports this GPU»"
        r"|«Minimum and Maximum cuda capability» supported|«too old to be supported by the triton»",
        R.NO_KERNEL_IMAGE,
    ),
    # Its allocator asks NVML who holds the memory, once it has run out.
    failure(
        r"«NVML_SUCCESS» == r INTERNAL ASSERT FAILED at …CUDACachingAllocator",
        R.OUT_OF_MEMORY,
        "PyTorch ran out of GPU memory, and then could not ask NVML who holds it, as happens on MIG.",
    ),
    failure(
        r"«NVML_SUCCESS» == DriverAPI\S+nvml…INTERNAL ASSERT FAILED",
        (R.DRIVER_LIBRARY_MISMATCH, R.DEVICE_ACCESS_DENIED, R.OUT_OF_MEMORY),
    ),
    failure(
        r"«Torch not compiled with CUDA» enabled",
        R.LIBRARY_VERSION_SKEW,
        CPU_BUILD,
        fix="Install a CUDA build of PyTorch, for the CUDA version that nvidia-smi shows or an older one.",
    ),
    failure(
        r"«detected CUDA version» \([\d.]+\) mismatches|«compiled with different CUDA» (?:major )?versions"
        r"|«Installed CUDA version» [\d.]+ does not match(?!…compatible)|«cuDNN version incompatibility»"
        r"|«Cuda extensions are being compiled» with a version of Cuda that does not match",
        R.LIBRARY_VERSION_SKEW,
    ),
    failure(
        r"«re-initialize CUDA in forked» subprocess|«CUDA initialized before forking»",
        R.COMMAND_FAILED,
        "The program forked after starting CUDA.",
    ),
    failure(
        r"Error: «operator torchvision»::\w+ does not exist|«Couldn't load custom C»\+\+ ops"
        r"|«Could not run 'torchvision»::\w+' with arguments from the 'CUDA'"
        r"|«implementation for device cuda»:\d+ not found|«DLL load failed while importing» \w*cuda\w*:",
        R.LIBRARY_VERSION_SKEW,
        "An extension was built for another PyTorch, or for another CUDA.",
        fix="Install PyTorch and its extensions together, all for one CUDA version.",
        weight=Weight.VAGUE,
    ),
    failure(r"«OutOfMemoryError: Allocation on device»|«increase --mem-fraction-static»", R.OUT_OF_MEMORY),
    failure(
        r"block: \[[\d,]+\], «thread»: \[[\d,]+\] Assertion",
        R.CRASHED,
        "An assertion failed in a kernel.",
        fix="Check the program's input, such as an index or a label that is out of range.",
        weight=Weight.VAGUE,
    ),
)
_TENSORFLOW_AND_JAX = (
    failure(r"kernel version [\d.]+ «does not match DSO version»", R.DRIVER_LIBRARY_MISMATCH),
    failure(
        r"«The minimum required Cuda capability» is",
        R.NO_KERNEL_IMAGE,
        weight=Weight.VAGUE,
        until="gpu_found",
    ),
    # Its warnings about single libraries are noise until it says this.
    failure(
        r"«Cannot dlopen some GPU libraries»",
        R.MISSING_LIBRARY,
        "TensorFlow gave up on the GPU for lack of a CUDA library.",
        fix="Install the CUDA and cuDNN of this TensorFlow, as `pip install 'tensorflow[and-cuda]'` does.",
    ),
    failure(
        r"«Loaded runtime CuDNN library»: [\d.]+…but source was compiled with"
        r"|«but JAX was built against» version|«Outdated cu»\w+ installation found",
        R.LIBRARY_VERSION_SKEW,
    ),
    failure(
        r"«CUDA-enabled jaxlib is not installed»",
        R.LIBRARY_VERSION_SKEW,
        CPU_BUILD,
        fix="Install JAX with its CUDA extra, such as `jax[cuda12]`.",
    ),
    failure(
        r"«Unable to load cu»[A-Z]+\. Is it installed|«libdevice not found» at|«Could not locate cudnn»"
        r"|«Missing libdevice file»|failed: «cudaGetErrorString symbol» not found",
        R.MISSING_LIBRARY,
    ),
    failure(
        r"«OOM when allocating tensor»|«RESOURCE_EXHAUSTED: Out of memory»"
        r"|«ResourceExhaustedError»: …failed to allocate memory",
        R.OUT_OF_MEMORY,
    ),
    failure(r"«Dst tensor is not initialized»", R.OUT_OF_MEMORY, weight=Weight.VAGUE),
    failure(r"«No visible GPU devices»", NO_DEVICE, weight=Weight.VAGUE),
    # "Could not find cuda drivers" is left out: TensorFlow prints it in many runs that go well.
    failure(
        r"«Num GPUs Available»: 0\b|«no platforms that are instances of gpu»"
        r"|«No GPU/TPU found, falling» back",
        (R.MISSING_LIBRARY, *NO_CUDA),
        fix="Install the package with its CUDA libraries: `tensorflow[and-cuda]` or `jax[cuda12]`.",
        weight=Weight.VAGUE,
        until="gpu_found",
    ),
    failure(
        r"«DNN library initialization failed»|«DNN library is not found»|«No DNN support for stream»",
        (R.LIBRARY_VERSION_SKEW, R.OUT_OF_MEMORY),
        weight=Weight.VAGUE,
    ),
)
_NUMBA_CUPY_AND_MXNET = (
    failure(
        r"«cuInit results in UNKNOWN»_CUDA_ERROR(?! \(-?\d)",
        (R.STUB_LIBCUDA, R.COMPAT_LIBCUDA_MISMATCH, R.FORWARD_COMPAT_UNSUPPORTED, R.FABRIC_NOT_READY),
        "This numba has no name for the code that it got.",
        weight=Weight.VAGUE,
    ),
    failure(r"«CUDA driver library cannot be found»", NO_LIBCUDA),
    failure(r"«driver missing function»: (?!cuInit)cu", R.DRIVER_TOO_OLD),
    failure(r"«driver missing function»: cuInit", R.BROKEN_LIBCUDA, "What was loaded is no libcuda."),
    failure(
        rf"«Unsupported \.version» (?P<ptx>{X_Y}); current version is '(?P<driver_ptx>{X_Y})'",
        R.PTX_TOO_NEW,
        "The PTX is of ISA {ptx}, and its compiler knows {driver_ptx} at most.",
    ),
    failure(r"«OutOfMemoryError: Out of memory» allocating", R.OUT_OF_MEMORY),
    failure(
        r"«Compile with USE_CUDA»=1 to enable GPU|«Please compile with CUDA» enabled"
        r"|\d: «GPU is not enabled»",
        R.LIBRARY_VERSION_SKEW,
        CPU_BUILD,
        fix="Install the package's CUDA build.",
    ),
)
_SERVERS = (  # vLLM, llama.cpp and Ollama
    failure(
        r"«No available memory for the cache» blocks|«Free memory on device»…is less than desired"
        r"|KV cache is needed, which is «larger than the available KV» cache"
        r"|«larger than the maximum number of tokens» that can be stored in KV cache"
        r"|«unable to allocate CUDA»\d* buffer|«failed to allocate CUDA»\d+ buffer",
        R.OUT_OF_MEMORY,
    ),
    failure(
        r"«only supported on GPUs with compute capability» of at least"
        r"|«not supported for the current GPU»\. Minimum capability"
        r"|«has no device code compatible» with CUDA arch",
        R.NO_KERNEL_IMAGE,
    ),
    failure(
        r"«model requires more system memory» \(",
        R.OUT_OF_MEMORY,
        "The model fits neither in the GPU's memory nor in the host's.",
    ),
    # llama.cpp also says this when CUDA does not start.
    failure(
        r"«not compiled with GPU offload» support",
        (R.LIBRARY_VERSION_SKEW, *NO_CUDA),
        fix="Install the CUDA build, or build with -DGGML_CUDA=ON.",
        weight=Weight.GENERAL,
    ),
    failure(r"«Failed to infer device type»", NO_CUDA, weight=Weight.VAGUE),
    failure(
        r"«nvidia driver is too old or missing»", (R.DRIVER_TOO_OLD, *NO_LIBCUDA[:2]), weight=Weight.PROBE
    ),
    failure(r"«NVIDIA driver too old»", R.DRIVER_TOO_OLD, weight=Weight.PROBE),
    failure(
        r"«capability not in compiled architectures»|«CUDA GPU is too old»",
        R.NO_KERNEL_IMAGE,
        weight=Weight.PROBE,
    ),
    failure(
        r"«no compatible GPUs were discovered»|«No NVIDIA GPU detected»|«no usable GPU found»"
        r"|«inference compute»\W id=(?:cpu|0) library=cpu",
        NO_CUDA,
        weight=Weight.VAGUE,
    ),
    failure(
        r"«number of required GPUs exceeds»",
        TOO_FEW,
        "The program asked for more GPUs than it can see.",
    ),
)
_ANY = (
    failure(
        r"(?:could not|couldn't|cannot|failed to|unable to) (?:load|find|open) (?:the )?«NVML»"
        r"|«find libnvidia-ml»\.so library",
        NO_NVML,
    ),
    failure(
        r"«Failed to initialize NVML»(?!:)|«Can't initialize NVML»|«NVML doesn't exist on this» system"
        r"|«error calling nvml»\.Init",
        (*NO_NVML, R.DEVICE_ACCESS_DENIED),
        weight=Weight.VAGUE,
    ),
    failure(
        r"(?:cannot|could not|failed to|unable to) (?:load|open|dlopen) \W?«libcuda»\.so\.1(?!\.)", NO_LIBCUDA
    ),
    failure(
        r"«CUDA wasn'?t able to be loaded»|«Failed to create CUDAExecutionProvider»|«Unable to load CUDA»\."
        r"|(?:Failed to load library|LoadLibrary failed) …«onnxruntime_providers_cuda»",
        (R.MISSING_LIBRARY, R.LIBRARY_VERSION_SKEW, R.GPU_NOT_INJECTED),
        weight=Weight.VAGUE,
    ),
    failure(r"«Failed to allocate memory for requested» buffer of size", R.OUT_OF_MEMORY),
    # xFormers goes on to list why each of its kernels does not fit.
    failure(
        r"Error: «No operator found for `memory»_efficient",
        (R.LIBRARY_VERSION_SKEW, R.NO_KERNEL_IMAGE),
        weight=Weight.GENERAL,
    ),
    failure(r"«FlashAttention only supports» Ampere", R.NO_KERNEL_IMAGE),
    failure(r"«RM has detected an NVML»/RM version mismatch", R.DRIVER_LIBRARY_MISMATCH),
    failure(
        r"«cuda»[\s_]?(?:is )?(?:un|not[\s_]?)available"
        r"|«no CUDA»(?:-capable)? (?:devices?|GPUs?) (?:were |was )?"
        r"(?:found|detected|available)|«torch\.cuda\.is_available»\(\)(?: is| returns|:| =|)\s?False"
        r"|«Is CUDA available»: False",
        NO_CUDA,
        weight=Weight.VAGUE,
        unless=r"(?:un|not.?)available\W{1,3}(?:false|no|0)\b",
    ),
)
PATTERNS = (*_PYTORCH, *_TENSORFLOW_AND_JAX, *_NUMBA_CUPY_AND_MXNET, *_SERVERS, *_ANY)
