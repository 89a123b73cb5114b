// Stands in for NVIDIA's driver, so that all of the way to a GPU but the kernels themselves is tested without one.
// It has two GPUs. Their memory is the host's, and their kernels do nothing. Like the real driver, it refuses work
// from a thread with no context. FAKE_GPU_BYTES limits an allocation, and FAKE_GPU_FAULT makes every kernel fault.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };

// A context is its GPU's number, plus one.
static __thread intptr_t contexts[8];
static __thread int depth;
static int fault;

#define NEEDS_CONTEXT if (!depth) return INVALID_CONTEXT; if (fault) return fault
#define DOES_NOTHING(name) int name(void) { NEEDS_CONTEXT; return OK; }

static size_t memory(void) { return getenv("FAKE_GPU_BYTES") ? atoll(getenv("FAKE_GPU_BYTES")) : 1ull << 32; }

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int* version) { *version = 13000; return OK; }
int cuGetErrorString(int status, const char** text) {
    *text = status == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "misuse of the driver";
    return OK;
}

int cuDeviceGetCount(int* count) { *count = 2; return OK; }
int cuDeviceGet(int* device, int index) { *device = index; return OK; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Fake GPU %d", device); return OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = memory(); return OK; }
int cuDeviceGetAttribute(int* value, int which, int device) {
    static const int attributes[128] = {[16] = 132, [36] = 2619000, [37] = 5120, [75] = 9, [76] = 0, [95] = 1};
    *value = attributes[which];
    return OK;
}

int cuDevicePrimaryCtxRetain(intptr_t* context, int device) { *context = device + 1; return OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }
int cuCtxPushCurrent_v2(intptr_t context) { contexts[++depth] = context; return OK; }
int cuCtxPopCurrent_v2(intptr_t* context) { *context = contexts[depth--]; return OK; }
int cuCtxGetCurrent(intptr_t* context) { *context = contexts[depth]; return OK; }
int cuCtxGetDevice(int* device) { NEEDS_CONTEXT; *device = contexts[depth] - 1; return OK; }

int cuMemGetInfo_v2(size_t* free, size_t* total) { NEEDS_CONTEXT; *free = *total = memory(); return OK; }
int cuMemAlloc_v2(void** at, size_t bytes) {
    NEEDS_CONTEXT;
    return bytes <= memory() && (*at = calloc(bytes, 1)) ? OK : OUT_OF_MEMORY;
}
int cuMemHostAlloc(void** at, size_t bytes, unsigned flags) { NEEDS_CONTEXT; *at = malloc(bytes); return OK; }
int cuMemFree_v2(void* at) { NEEDS_CONTEXT; free(at); return OK; }
int cuMemFreeHost(void* at) { return cuMemFree_v2(at); }
int cuMemsetD8Async(void* at, unsigned char byte, size_t bytes) { NEEDS_CONTEXT; memset(at, byte, bytes); return OK; }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) { NEEDS_CONTEXT; memcpy(to, from, bytes); return OK; }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) { return cuMemcpyHtoDAsync_v2(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes) { return cuMemcpyHtoDAsync_v2(to, from, bytes); }

struct side { size_t x, y; int type; char *host, *device; void* array; size_t pitch; };
struct copy { struct side from, to; size_t width, height; };
static char* row(const struct side* side, size_t at) { return (side->type == 1 ? side->host : side->device) + at * side->pitch; }
int cuMemcpy2DAsync_v2(const struct copy* copy) {
    NEEDS_CONTEXT;
    for (size_t at = 0; at < copy->height; ++at) memcpy(row(&copy->to, at), row(&copy->from, at), copy->width);
    return OK;
}

int cuModuleLoadData(const void** module, const char* image) {
    NEEDS_CONTEXT;
    *module = image;
    return memcmp(image, "\177ELF", 4) == 0 || strstr(image, ".version") ? OK : INVALID_IMAGE;
}
int cuModuleGetFunction(const void** function, const void* module, const char* name) {
    NEEDS_CONTEXT;
    *function = module;
    return *name ? OK : NOT_FOUND;
}
int cuLaunchKernel(void) {
    NEEDS_CONTEXT;
    if (getenv("FAKE_GPU_FAULT")) fault = ILLEGAL_ADDRESS;
    return OK;
}
int cuLaunchCooperativeKernel(void) { return cuLaunchKernel(); }
int cuEventElapsedTime(float* milliseconds) { NEEDS_CONTEXT; *milliseconds = 1; return OK; }

DOES_NOTHING(cuPointerGetAttributes) DOES_NOTHING(cuFuncSetAttribute) DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuEventCreate) DOES_NOTHING(cuEventRecord) DOES_NOTHING(cuEventSynchronize) DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuStreamSynchronize) DOES_NOTHING(cuCtxSynchronize)
