/* Loads the fatbin that is built into it through the driver API, and runs its kernel. */
#include <cuda.h>

#include "sums.h"

static const unsigned char image[] __attribute__((aligned(8))) = {
#embed FATBIN
};

int main(void) {
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr buffers[3];
    void *arguments[] = {&buffers[0], &buffers[1], &buffers[2]};
    fill();
    TRY(cuInit, 0);
    TRY(cuDeviceGet, &device, 0);
    TRY(cuDevicePrimaryCtxRetain, &context, device);
    TRY(cuCtxSetCurrent, context);
    TRY(cuModuleLoadData, &module, image);
    TRY(cuModuleGetFunction, &kernel, module, "add");
    for (int i = 0; i < 3; i++) {
        TRY(cuMemAlloc, &buffers[i], sizeof host[i]);
        TRY(cuMemcpyHtoD, buffers[i], host[i], sizeof host[i]);
    }
    TRY(cuLaunchKernel, kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL);
    TRY(cuMemcpyDtoH, host[2], buffers[2], sizeof host[2]);
    return verify();
}
