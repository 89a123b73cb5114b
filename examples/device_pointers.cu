// offlow build fixtures/cases/diffusion_2d/v2.sdfgz --target cuda --device-args -o lib
// nvcc examples/device_pointers.cu -Ilib -Llib -ldiffusion_2d -Xlinker -rpath,lib
#include <stdio.h>

#include "diffusion_2d.h"

int main(void) {
    double host[25] = {0}, *u, *v;
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaMalloc(&u, sizeof host);
    cudaMalloc(&v, sizeof host);
    cudaMemcpy(v, host, sizeof host, cudaMemcpyHostToDevice);
    host[12] = 1.0;
    cudaMemcpy(u, host, sizeof host, cudaMemcpyHostToDevice);

    diffusion_2d_state* state = diffusion_2d_create();
    if (diffusion_2d_run_on(state, stream, u, v, /* N */ 5, /* STEPS */ 1, /* rate */ 0.125) != 0) {
        fprintf(stderr, "%s\n", diffusion_2d_error(state));
        return 1;
    }
    cudaMemcpyAsync(host, u, sizeof host, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    diffusion_2d_destroy(state);
    printf("the centre is %g\n", host[12]);
    return 0;
}
