/* NVML's account of a GPU's health: memory errors, recovery, the vGPU licence and the fabric. */
#include <stdlib.h>
#include <time.h>

#include "nvml_entry.h"

#define FIRST_BRANCH_WITH_RECOVERY_ACTION 565

API nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t handle, nvmlEnableState_t *current,
                                      nvmlEnableState_t *pending) {
    ENTER_GPU(gpu, handle, current && pending);
    if (!gpu->has_ecc) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = NVML_FEATURE_ENABLED;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t handle, nvmlMemoryErrorType_t type,
                                             nvmlEccCounterType_t counter, unsigned long long *count) {
    bool known = type <= NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter <= NVML_AGGREGATE_ECC;
    ENTER_GPU(gpu, handle, count && known);
    if (!gpu->has_ecc) return NVML_ERROR_NOT_SUPPORTED;
    if (type == NVML_MEMORY_ERROR_TYPE_CORRECTED) *count = 0;
    else *count = counter == NVML_VOLATILE_ECC ? gpu->ecc_volatile : gpu->ecc_aggregate;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t handle, unsigned int *correctable,
                                           unsigned int *uncorrectable, unsigned int *pending,
                                           unsigned int *failed) {
    ENTER_GPU(gpu, handle, correctable && uncorrectable && pending && failed);
    if (!gpu->has_ecc || gpu->major < 8 || gpu->mig_enabled || gpu->vgpu) return NVML_ERROR_NOT_SUPPORTED;
    *correctable = 0;
    *uncorrectable = gpu->row_remap != REMAP_NONE;
    *pending = gpu->row_remap == REMAP_PENDING;
    *failed = gpu->row_remap == REMAP_FAILED;
    return NVML_SUCCESS;
}

static nvmlReturn_t read_field(const Device *gpu, nvmlFieldValue_t *field) {
    if (field->fieldId != NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) return NVML_ERROR_NOT_SUPPORTED;
    if (atoi(library_version) < FIRST_BRANCH_WITH_RECOVERY_ACTION) return NVML_ERROR_INVALID_ARGUMENT;
    if (gpu->vgpu) return NVML_ERROR_NOT_SUPPORTED;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->value.uiVal = gpu->recovery_action;
    return NVML_SUCCESS;
}

/* The call succeeds even where a field does not: each has its own status, and no defined value without it. */
API nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t handle, int count, nvmlFieldValue_t *fields) {
    ENTER_GPU(gpu, handle, fields && count > 0);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->timestamp = time(NULL) * 1000000LL;
        field->latencyUsec = 0;
        field->value.ullVal = ~0ULL;
        field->nvmlReturn = read_field(gpu, field);
    }
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t handle, nvmlGpuVirtualizationMode_t *mode) {
    ENTER_GPU(gpu, handle, mode);
    *mode = gpu->vgpu ? NVML_GPU_VIRTUALIZATION_MODE_VGPU : NVML_GPU_VIRTUALIZATION_MODE_NONE;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t handle,
                                                        nvmlGridLicensableFeatures_t *features) {
    ENTER_GPU(gpu, handle, features);
    *features = (nvmlGridLicensableFeatures_t){0};
    if (!gpu->vgpu) return NVML_SUCCESS;
    features->isGridLicenseSupported = features->licensableFeaturesCount = 1;
    features->gridLicensableFeatures[0] = (nvmlGridLicensableFeature_t){
        .featureCode = NVML_GRID_LICENSE_FEATURE_CODE_COMPUTE,
        .featureState = gpu->vgpu == VGPU_LICENSED,
        .productName = "NVIDIA Virtual Compute Server",
        .featureEnabled = 1,
    };
    return NVML_SUCCESS;
}

static nvmlReturn_t fabric_state(const Device *gpu, nvmlGpuFabricState_t *state) {
    if (gpu->major < 9 || gpu->vgpu) return NVML_ERROR_NOT_SUPPORTED;
    if (!node.has_switches) *state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
    else *state = node.fabric_ready ? NVML_GPU_FABRIC_STATE_COMPLETED : NVML_GPU_FABRIC_STATE_IN_PROGRESS;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t handle, nvmlGpuFabricInfo_t *info) {
    ENTER_GPU(gpu, handle, info);
    *info = (nvmlGpuFabricInfo_t){0};
    return fabric_state(gpu, &info->state);
}

API nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t handle, nvmlGpuFabricInfo_v2_t *info) {
    ENTER_GPU(gpu, handle, info);
    if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *info = (nvmlGpuFabricInfo_v2_t){.version = info->version};
    return fabric_state(gpu, &info->state);
}
