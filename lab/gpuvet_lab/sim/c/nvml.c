/* libnvidia-ml. It ignores CUDA_VISIBLE_DEVICES and numbers GPUs by PCI address. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nvml_entry.h"

#define EACH_DEVICE(d) for (Device *d = node.devices; d < node.devices + node.count; d++)

_Atomic int nvml_users;

Device *device_of(nvmlDevice_t handle) {
    EACH_DEVICE(d) if ((nvmlDevice_t)d == handle) return d;
    return NULL;
}

static nvmlReturn_t copy_text(char *to, unsigned int size, const char *text) {
    if (strlen(text) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(to, text);
    return NVML_SUCCESS;
}

static nvmlReturn_t start(void) {
    if (node.pairing == PAIR_NO_MODULE) return NVML_ERROR_DRIVER_NOT_LOADED;
    if (node.access == ACCESS_FILE_MODE) return NVML_ERROR_NO_PERMISSION;
    if (node.access == ACCESS_CGROUP) return NVML_ERROR_UNKNOWN;
    if (node.pairing != PAIR_EXACT) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    nvml_users++;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlInit_v2(void) {
    FAULTS(ANY_GPU);
    return start();
}

API nvmlReturn_t nvmlInitWithFlags(unsigned int flags) {
    FAULTS(ANY_GPU);
    return start();
}

API nvmlReturn_t nvmlShutdown(void) {
    FAULTS(ANY_GPU);
    REQUIRE(true);
    nvml_users--;
    return NVML_SUCCESS;
}

API const char *nvmlErrorString(nvmlReturn_t result) {
    int unused;
    inject_faults(__func__, ANY_GPU, &unused);
    switch (result) {
    case NVML_SUCCESS: return "Success";
    case NVML_ERROR_UNINITIALIZED: return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT: return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED: return "Not Supported";
    case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND: return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE: return "Insufficient Size";
    case NVML_ERROR_INSUFFICIENT_POWER: return "Insufficient External Power";
    case NVML_ERROR_IRQ_ISSUE: return "Interrupt Request Issue";
    case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_ERROR_TIMEOUT: return "Timeout";
    case NVML_ERROR_LIBRARY_NOT_FOUND: return "NVML Shared Library Not Found";
    case NVML_ERROR_FUNCTION_NOT_FOUND: return "Function Not Found";
    case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
    case NVML_ERROR_RESET_REQUIRED: return "GPU requires reset";
    case NVML_ERROR_OPERATING_SYSTEM: return "GPU access blocked by the operating system";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH: return "Argument version mismatch";
    default: return "Unknown Error";
    }
}

API nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int size) {
    FAULTS(ANY_GPU);
    REQUIRE(version);
    return copy_text(version, size, library_version);
}

API nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned int size) {
    FAULTS(ANY_GPU);
    if (!version) return NVML_ERROR_INVALID_ARGUMENT;
    char text[80];
    snprintf(text, sizeof text, "%d.%s", library_cuda_level / 1000, library_version);
    return copy_text(version, size, text);
}

/* The answer is that of whichever libcuda the loader finds, not the kernel driver's. */
static nvmlReturn_t ask_libcuda(int *version) {
    void *libcuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!libcuda) return NVML_ERROR_LIBRARY_NOT_FOUND;
    int (*get_version)(int *) = (int (*)(int *))dlsym(libcuda, "cuDriverGetVersion");
    if (!get_version) return NVML_ERROR_FUNCTION_NOT_FOUND;
    return get_version(version) ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

API nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    FAULTS(ANY_GPU);
    if (!version) return NVML_ERROR_INVALID_ARGUMENT;
    if (ask_libcuda(version)) *version = library_cuda_level;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    FAULTS(ANY_GPU);
    return version ? ask_libcuda(version) : NVML_ERROR_INVALID_ARGUMENT;
}

static unsigned int gpus_before(const Device *end) {
    unsigned int count = 0;
    for (const Device *d = node.devices; d < end; d++) count += !d->parent;
    return count;
}

/* A lost GPU is still counted: the error comes with its handle. */
API nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    FAULTS(ANY_GPU);
    REQUIRE(count);
    *count = gpus_before(node.devices + node.count);
    return NVML_SUCCESS;
}

static nvmlReturn_t hand_out(Device *device, nvmlDevice_t *handle) {
    if (!device) return NVML_ERROR_NOT_FOUND;
    if (device->lost) return NVML_ERROR_GPU_IS_LOST;
    *handle = (nvmlDevice_t)device;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *handle) {
    Device *found = NULL;
    EACH_DEVICE(d) if (!d->parent && gpus_before(d) == index) found = d;
    FAULTS(gpu_bit(found));
    REQUIRE(found && handle);
    return hand_out(found, handle);
}

API nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *handle) {
    Device *found = NULL;
    EACH_DEVICE(d) if (uuid && !strcmp(d->uuid, uuid)) found = d;
    FAULTS(gpu_bit(found));
    REQUIRE(uuid && handle);
    return hand_out(found, handle);
}

API nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *handle) {
    unsigned int domain, bus, slot;
    bool valid = id && sscanf(id, "%x:%x:%x", &domain, &bus, &slot) == 3;
    Device *found = NULL;
    EACH_DEVICE(d) {
        if (valid && !d->parent && !slot && (unsigned)d->domain == domain && (unsigned)d->bus == bus)
            found = d;
    }
    FAULTS(gpu_bit(found));
    REQUIRE(valid && handle);
    return hand_out(found, handle);
}

API nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t handle, char *name, unsigned int size) {
    ENTER_DEVICE(device, handle, name);
    return copy_text(name, size, device->name);
}

API nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t handle, char *uuid, unsigned int size) {
    ENTER_DEVICE(device, handle, uuid);
    return copy_text(uuid, size, device->uuid + (device->tegra ? strlen("GPU-") : 0));
}

API nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t handle, char *serial, unsigned int size) {
    ENTER_GPU(gpu, handle, serial);
    return strcmp(gpu->serial, "-") ? copy_text(serial, size, gpu->serial) : NVML_ERROR_NOT_SUPPORTED;
}

API nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t handle, unsigned int *numa_node) {
    ENTER_GPU(gpu, handle, numa_node);
    if (gpu->numa_node < 0) return NVML_ERROR_NOT_SUPPORTED;
    *numa_node = gpu->numa_node;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t handle, unsigned int *index) {
    ENTER_DEVICE(device, handle, index);
    *index = device->parent ? (unsigned)device->instance : gpus_before(device);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t handle, unsigned int *minor) {
    ENTER_GPU(gpu, handle, minor);
    *minor = gpu->gpu;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t handle, nvmlBrandType_t *brand) {
    ENTER_GPU(gpu, handle, brand);
    *brand = gpu->brand;
    return NVML_SUCCESS;
}

static nvmlPciInfo_t pci_info(int domain, int bus) {
    nvmlPciInfo_t pci = {.domain = domain, .bus = bus};
    snprintf(pci.busIdLegacy, sizeof pci.busIdLegacy, "%04X:%02X:00.0", domain, bus);
    snprintf(pci.busId, sizeof pci.busId, "%08X:%02X:00.0", domain, bus);
    return pci;
}

API nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t handle, nvmlPciInfo_t *pci) {
    ENTER_GPU(gpu, handle, pci);
    if (gpu->tegra) return NVML_ERROR_NOT_SUPPORTED;
    *pci = pci_info(gpu->domain, gpu->bus);
    pci->pciDeviceId = (unsigned)gpu->pci_id << 16 | 0x10de;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGetExcludedDeviceCount(unsigned int *count) {
    FAULTS(ANY_GPU);
    REQUIRE(count);
    *count = node.excluded_count;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGetExcludedDeviceInfoByIndex(unsigned int index, nvmlExcludedDeviceInfo_t *info) {
    FAULTS(ANY_GPU);
    REQUIRE(info && index < (unsigned)node.excluded_count);
    const Excluded *gpu = &node.excluded[index];
    info->pciInfo = pci_info(gpu->domain, gpu->bus);
    return copy_text(info->uuid, sizeof info->uuid, gpu->uuid);
}

API nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t handle, int *major, int *minor) {
    ENTER_GPU(gpu, handle, major && minor);
    *major = gpu->major;
    *minor = gpu->minor;
    return NVML_SUCCESS;
}

/* From driver 510 the reserved memory counts as used here. Before, it was left out of the total. */
API nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *memory) {
    ENTER_DEVICE(device, handle, memory);
    if (device->integrated) return NVML_ERROR_NOT_SUPPORTED;
    if (device->mig_enabled) return NVML_ERROR_NO_PERMISSION;
    memory->total = (device->total_mib - (atoi(library_version) < 510 ? device->reserved_mib : 0)) * MIB;
    memory->free = (device->total_mib - device->reserved_mib - device->used_mib - device->cached_mib) * MIB;
    memory->used = memory->total - memory->free;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory) {
    ENTER_DEVICE(device, handle, memory);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (device->integrated) return NVML_ERROR_NOT_SUPPORTED;
    if (device->mig_enabled) return NVML_ERROR_NO_PERMISSION;
    memory->total = device->total_mib * MIB;
    memory->reserved = device->reserved_mib * MIB;
    memory->used = (device->used_mib + device->cached_mib) * MIB;
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t handle, nvmlUtilization_t *utilization) {
    ENTER_GPU(gpu, handle, utilization);
    if (gpu->mig_enabled || gpu->tegra) return NVML_ERROR_NOT_SUPPORTED;
    *utilization = (nvmlUtilization_t){.gpu = gpu->utilization, .memory = gpu->utilization / 2};
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t handle, nvmlComputeMode_t *mode) {
    ENTER_GPU(gpu, handle, mode);
    *mode = gpu->compute_mode;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t handle, unsigned int *current, unsigned int *pending) {
    ENTER_GPU(gpu, handle, current && pending);
    if (!gpu->mig_slots) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = gpu->mig_enabled;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned int *count) {
    ENTER_GPU(gpu, handle, count);
    *count = gpu->mig_enabled ? gpu->mig_slots : 0;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned int index,
                                                     nvmlDevice_t *instance) {
    ENTER_GPU(gpu, handle, instance);
    if (!gpu->mig_enabled) return NVML_ERROR_NOT_SUPPORTED;
    if (index >= (unsigned)gpu->mig_slots) return NVML_ERROR_INVALID_ARGUMENT;
    EACH_DEVICE(d) if (d->parent == gpu && (unsigned)d->instance == index) return hand_out(d, instance);
    return node.empty_slot_error;
}

API nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t handle, unsigned int *is_instance) {
    ENTER_DEVICE(device, handle, is_instance);
    *is_instance = device->parent != NULL;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t handle, nvmlDevice_t *gpu) {
    ENTER_DEVICE(device, handle, device->parent && gpu);
    return hand_out(device->parent, gpu);
}
