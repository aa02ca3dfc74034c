/* The same sum as most applications would do it, through NVIDIA's runtime. */
#include "kernel.cu"
#include "sums.h"

int main() {
    float *buffers[3];
    fill();
    for (int i = 0; i < 3; i++) {
        TRY(cudaMalloc, &buffers[i], sizeof host[i]);
        TRY(cudaMemcpy, buffers[i], host[i], sizeof host[i], cudaMemcpyHostToDevice);
    }
    add<<<BLOCKS, THREADS>>>(buffers[0], buffers[1], buffers[2]);
    TRY(cudaGetLastError);
    TRY(cudaMemcpy, host[2], buffers[2], sizeof host[2], cudaMemcpyDeviceToHost);
    return verify();
}
