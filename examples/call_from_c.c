// offlow build fixtures/cases/diffusion_2d/v2.sdfgz --target cpu -o lib
// cc examples/call_from_c.c -Ilib -Llib -ldiffusion_2d -Wl,-rpath,lib
#include <stdio.h>

#include "diffusion_2d.h"

int main(void) {
    double u[5][5] = {[2][2] = 1.0}, v[5][5] = {{0}};
    diffusion_2d_state* state = diffusion_2d_create();
    if (diffusion_2d_run(state, &u[0][0], &v[0][0], /* N */ 5, /* STEPS */ 1, /* rate */ 0.125) != 0) {
        fprintf(stderr, "%s\n", diffusion_2d_error(state));
        return 1;
    }
    diffusion_2d_destroy(state);
    printf("the centre is %g\n", u[2][2]);
    return 0;
}
