/* Finds entry points by name and CUDA version, as cuda-bindings does for every call that cupy makes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

/* For the few functions that changed after CUDA 4.0: the suffix that this CUDA version means by the name. */
static const char *suffix(const char *name, int version) {
    static const struct {
        const char *name;
        int since;
        const char *suffix;
    } CHANGES[] = {
        {"cuCtxCreate", 11040, "_v3"},
        {"cuDeviceGetUuid", 11040, "_v2"},
        {"cuDeviceGetUuid", 0, ""},
        {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
        {"cuDevicePrimaryCtxRelease", 0, ""},
        {"cuGetProcAddress", 12000, "_v2"},
        {"cuGetProcAddress", 0, ""},
    };
    for (size_t i = 0; i < sizeof CHANGES / sizeof *CHANGES; i++)
        if (!strcmp(CHANGES[i].name, name) && version >= CHANGES[i].since) return CHANGES[i].suffix;
    return NULL;
}

/* Through the loader, so that a symbol which this build does not export is not found. */
static void *exported(const char *name, const char *suffix) {
    Dl_info self;
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
    dladdr((void *)exported, &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), *found = dlsym(library, symbol);
    dlclose(library);
    return found;
}

/* It needs no cuInit, and an unknown name is no error. Streams are not simulated, so flags change nothing. */
API CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                 CUdriverProcAddressQueryResult *status) {
    FAULTS(ANY_GPU);
    if (!name || !function) return CUDA_ERROR_INVALID_VALUE;
    const char *exact = suffix(name, version);
    *function = exported(name, exact ? exact : "_v2");
    if (!*function && !exact) *function = exported(name, "");
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
