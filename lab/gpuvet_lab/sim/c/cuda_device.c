/* cuInit, and the devices that it makes visible. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

typedef struct {
    const Device *at[MAX_DEVICES];
    int count;
    bool repeated;
} DeviceList;

static DeviceList visible;
static pid_t init_pid;
static CUresult init_result;

/* CUDA numbers the fastest GPU first, where NVML goes by PCI address. */
static DeviceList whole_gpus(void) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && !strcmp(order, "PCI_BUS_ID");
    DeviceList list = {0};
    for (const Device *d = node.devices; d < node.devices + node.count; d++) {
        if (d->parent || d->lost) continue;
        int i = list.count++;
        for (; !by_bus && i && list.at[i - 1]->multiprocessors < d->multiprocessors; i--)
            list.at[i] = list.at[i - 1];
        list.at[i] = d;
    }
    return list;
}

static const Device *named(const DeviceList *gpus, const char *word, size_t length) {
    if (isdigit((unsigned char)*word)) {
        long index = strtol(word, NULL, 10);
        return index < gpus->count ? gpus->at[index] : NULL;
    }
    const Device *found = NULL;
    int matches = 0;
    for (const Device *d = node.devices; length > strlen("GPU-") && d < node.devices + node.count; d++) {
        if (d->lost || strncmp(d->uuid, word, length)) continue;
        found = d;
        matches++;
    }
    return matches == 1 ? found : NULL;
}

static DeviceList selected(void) {
    DeviceList gpus = whole_gpus(), list = {0};
    const char *word = getenv("CUDA_VISIBLE_DEVICES");
    if (!word) return gpus;
    while (*word) {
        size_t length = strcspn(word, ",");
        const Device *device = named(&gpus, word, length);
        if (!device) break; /* the list ends at its first invalid entry */
        for (int i = 0; i < list.count; i++) list.repeated |= list.at[i] == device;
        if (list.repeated) break;
        list.at[list.count++] = device;
        word += length + (word[length] == ',');
    }
    return list;
}

/* A process gets one MIG instance at most, and then no whole GPU. */
static DeviceList enumerate(void) {
    DeviceList chosen = selected(), list = {.repeated = chosen.repeated};
    for (int i = 0; i < chosen.count; i++) {
        const Device *d = chosen.at[i];
        if (d + 1 < node.devices + node.count && d[1].parent == d) d++;
        if (d->parent) return (DeviceList){{d}, 1, chosen.repeated};
        if (!d->mig_enabled) list.at[list.count++] = d;
    }
    return list;
}

static unsigned long long visible_gpus(void) {
    DeviceList list = init_pid ? visible : enumerate();
    unsigned long long gpus = 0;
    for (int i = 0; i < list.count; i++) gpus |= gpu_bit(list.at[i]);
    return gpus;
}

static CUresult start(void) {
    if (node.pairing == PAIR_NO_MODULE || node.access != ACCESS_ALLOWED) return CUDA_ERROR_NO_DEVICE;
    if (node.pairing == PAIR_OLDER) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    visible = enumerate();
    if (visible.repeated) return CUDA_ERROR_INVALID_DEVICE;
    if (!visible.count) return CUDA_ERROR_NO_DEVICE;
    for (int i = 0; node.pairing != PAIR_EXACT && i < visible.count; i++)
        if (!visible.at[i]->forward_compatible) return CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE;
    if (node.pairing == PAIR_NEWER) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    if (node.uvm_error) return node.uvm_error;
    if (node.confidential == CONFIDENTIAL_NOT_READY) return CUDA_ERROR_SYSTEM_NOT_READY;
    return node.fabric_ready ? CUDA_SUCCESS : CUDA_ERROR_SYSTEM_NOT_READY;
}

/* CUDA does not survive a fork: the child of an initialised process can never use it. */
CUresult initialised(void) {
    return init_pid == getpid() && !init_result ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult find_device(CUdevice ordinal, const Device **device) {
    TRY(initialised());
    if (ordinal < 0 || ordinal >= visible.count) return CUDA_ERROR_INVALID_DEVICE;
    *device = visible.at[ordinal];
    return CUDA_SUCCESS;
}

unsigned long long ordinal_gpu(CUdevice ordinal) {
    const Device *device;
    return find_device(ordinal, &device) ? 0 : gpu_bit(device);
}

#define ENTER_DEVICE(device, ordinal, output) \
    FAULTS(ordinal_gpu(ordinal)); \
    const Device *device; \
    TRY(find_device(ordinal, &device)); \
    if (!(output)) return CUDA_ERROR_INVALID_VALUE

API CUresult cuInit(unsigned int flags) {
    ENTER(visible_gpus());
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (!init_pid) {
        init_result = start();
        init_pid = getpid();
    }
    return init_result ? init_result : initialised();
}

API CUresult cuDriverGetVersion(int *version) {
    FAULTS(visible_gpus());
    if (!version) return CUDA_ERROR_INVALID_VALUE;
    *version = library_cuda_level;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetCount(int *count) {
    FAULTS(visible_gpus());
    TRY(initialised());
    if (!count) return CUDA_ERROR_INVALID_VALUE;
    *count = visible.count;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGet(CUdevice *handle, int ordinal) {
    ENTER_DEVICE(device, ordinal, handle);
    *handle = ordinal;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal) {
    ENTER_DEVICE(device, ordinal, name && length > 0);
    snprintf(name, length, "%s", device->name);
    return CUDA_SUCCESS;
}

static CUresult uuid_bytes(const Device *device, CUuuid *uuid) {
    const char *digit = device->uuid + strlen("GPU-");
    for (int i = 0; i < 16; i++, digit += 2) {
        digit += *digit == '-';
        sscanf(digit, "%2hhx", (unsigned char *)&uuid->bytes[i]);
    }
    return CUDA_SUCCESS;
}

/* Only the second version tells a MIG instance from its GPU. */
API CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal) {
    ENTER_DEVICE(device, ordinal, uuid);
    return uuid_bytes(device->parent ? device->parent : device, uuid);
}

API CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice ordinal) {
    ENTER_DEVICE(device, ordinal, uuid);
    return uuid_bytes(device, uuid);
}

API CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice ordinal) {
    ENTER_DEVICE(device, ordinal, id && length > 0);
    snprintf(id, length, "%04X:%02X:00.0", device->domain, device->bus);
    return CUDA_SUCCESS;
}

API CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice ordinal) {
    ENTER_DEVICE(device, ordinal, bytes);
    *bytes = (device->total_mib - device->reserved_mib) * MIB;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
    ENTER_DEVICE(device, ordinal, value);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *value = INT_MAX; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = device->multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: *value = device->compute_mode; break;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: *value = device->bus; break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = device->integrated; break;
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: *value = 0; break; /* the slot, not the model's number */
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: *value = device->domain; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = device->major; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = device->minor; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
