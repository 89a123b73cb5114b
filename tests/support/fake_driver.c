// Stands in for NVIDIA's driver, so that all of the way to a GPU but the kernels themselves is tested without one.
// It has two GPUs. Their memory is the host's, and their kernels do nothing, but for the one that copies matrices.
//
// Like the real driver, it refuses work from a thread with no context, and what a stream capture forbids. It also keeps the
// order that streams and events give to work, and fails a launch that is not ordered after the last one that could use
// the same memory. So a process that uses it must run one program with memory of its own at a time.
//
// FAKE_GPU_BYTES limits an allocation, FAKE_GPU_FAULT makes every kernel fault, and FAKE_GPU_BUSY makes it never end.
// FAKE_GPU_ARCH is the compute capability, FAKE_GPU_VERSION that of CUDA, and FAKE_GPU_LOCAL_BYTES each kernel's frame.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE = 200, INVALID_CONTEXT, NOT_FOUND = 500, NOT_READY = 600,
    ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900, CAPTURE_ISOLATION = 905, RACE = 999
};
enum { MOST_STREAMS = 256, LEGACY = 1, PER_THREAD = 2, EXTERNAL = 1, RELAXED = 2 };

// A context is its GPU's number, plus one.
static __thread intptr_t contexts[8];
static __thread int depth, capture_mode;
static int fault, is_busy;

// What the tests read.
int fake_device_waits, fake_host_waits, fake_frees, fake_captured_clears;

#define NEEDS_CONTEXT if (!depth) return INVALID_CONTEXT; if (fault) return fault
#define DOES_NOTHING(name) int name(void) { NEEDS_CONTEXT; return OK; }

static long long setting(const char* name, long long otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }
static size_t memory(void) { return setting("FAKE_GPU_BYTES", 1ll << 32); }

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int* version) { *version = setting("FAKE_GPU_VERSION", 13000); return OK; }
int cuGetErrorString(int status, const char** text) {
    *text = status == ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
          : status == RACE ? "work on two streams may use the same memory at once" : "misuse of the driver";
    return OK;
}

int cuDeviceGetCount(int* count) { *count = 2; return OK; }
int cuDeviceGet(int* device, int index) { *device = index; return OK; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Fake GPU %d", device); return OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = memory(); return OK; }
int cuDeviceGetAttribute(int* value, int which, int device) {
    const int arch = setting("FAKE_GPU_ARCH", 90);
    const int attributes[128] = {[16] = 132, [36] = 2619000, [37] = 5120, [38] = 50 << 20, [39] = 2048,
        [75] = arch / 10, [76] = arch % 10, [81] = 228 << 10, [95] = 1, [97] = 227 << 10};
    *value = attributes[which];
    return OK;
}

int cuDevicePrimaryCtxRetain(intptr_t* context, int device) { *context = device + 1; return OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }
int cuCtxPushCurrent_v2(intptr_t context) { contexts[++depth] = context; return OK; }
int cuCtxPopCurrent_v2(intptr_t* context) { *context = contexts[depth--]; return OK; }
int cuCtxGetCurrent(intptr_t* context) { *context = contexts[depth]; return OK; }
int cuCtxGetDevice(int* device) { NEEDS_CONTEXT; *device = contexts[depth] - 1; return OK; }

// ---- Order. A clock says, for each stream, how much of its work is known to be done.

typedef struct { long done[MOST_STREAMS]; unsigned long long capture; } order;

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static order streams[MOST_STREAMS], host;
static int stream_count = PER_THREAD, captures, allocations;
static struct { int stream; long number; } last_launch;
// What the graph that is being captured does when it is replayed.
static struct step { enum { WAIT, LAUNCH, RECORD } kind; order* event; } graph[64];
static int steps;

static int new_stream(void) { return __atomic_add_fetch(&stream_count, 1, __ATOMIC_RELAXED); }

static int number_of(intptr_t handle) {
    static __thread int own;
    return handle == PER_THREAD ? (own = own ? own : new_stream()) : handle ? handle : LEGACY;
}

static void merge(order* into, const order* from) {
    pthread_mutex_lock(&turn);
    for (int at = 0; at < MOST_STREAMS; ++at) into->done[at] = into->done[at] > from->done[at] ? into->done[at] : from->done[at];
    pthread_mutex_unlock(&turn);
}

// Whether the work follows the last launch. Launches of a program that has allocated nothing need no order.
static int enqueue(int stream, int is_launch) {
    merge(&streams[stream], &host);
    pthread_mutex_lock(&turn);
    const int races = allocations && streams[stream].done[last_launch.stream] < last_launch.number;
    const long number = ++streams[stream].done[stream];
    if (is_launch) last_launch.stream = stream, last_launch.number = number;
    pthread_mutex_unlock(&turn);
    return races ? RACE : OK;
}

static int add_step(struct step step) { graph[steps++] = step; return OK; }
static int unsafe_call(void) { return captures && capture_mode != RELAXED ? CAPTURE_UNSUPPORTED : OK; }

static int wait_for(const order* work) {
    if (work->capture) return CAPTURE_UNSUPPORTED;
    while (is_busy) pause();
    __atomic_add_fetch(&fake_host_waits, 1, __ATOMIC_RELAXED);
    merge(&host, work);
    return unsafe_call();
}

int cuStreamCreate(intptr_t* stream, unsigned flags) { *stream = new_stream(); return OK; }
int cuStreamSynchronize(intptr_t stream) { NEEDS_CONTEXT; return wait_for(&streams[number_of(stream)]); }
int cuStreamQuery(intptr_t stream) { return is_busy ? NOT_READY : cuStreamSynchronize(stream); }
int cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    ++fake_device_waits;
    for (int at = 0; at < MOST_STREAMS; ++at) if (wait_for(&streams[at])) return CAPTURE_UNSUPPORTED;
    return OK;
}

int cuEventCreate(order** event, unsigned flags) { NEEDS_CONTEXT; *event = calloc(1, sizeof(order)); return OK; }
int cuEventDestroy_v2(order* event) { NEEDS_CONTEXT; free(event); return OK; }
int cuEventSynchronize(order* event) { NEEDS_CONTEXT; return wait_for(event); }
int cuEventQuery(order* event) { return is_busy ? NOT_READY : cuEventSynchronize(event); }
int cuEventElapsedTime(float* milliseconds) { NEEDS_CONTEXT; *milliseconds = 1; return OK; }

int cuEventRecordWithFlags(order* event, intptr_t handle, unsigned flags) {
    NEEDS_CONTEXT;
    const order* stream = &streams[number_of(handle)];
    if (flags == EXTERNAL) return stream->capture ? add_step((struct step){RECORD, event}) : INVALID_VALUE;
    *event = (order){.capture = stream->capture};
    merge(event, stream);
    return OK;
}

int cuStreamWaitEvent(intptr_t handle, order* event, unsigned flags) {
    NEEDS_CONTEXT;
    order* stream = &streams[number_of(handle)];
    if (flags == EXTERNAL) return stream->capture ? add_step((struct step){WAIT, event}) : INVALID_VALUE;
    if (stream->capture != event->capture) return CAPTURE_ISOLATION;
    merge(stream, event);
    return OK;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
    const int earlier = capture_mode;
    capture_mode = *mode, *mode = earlier;
    return OK;
}

int cuStreamGetCaptureInfo_v2(intptr_t stream, int* status, unsigned long long* number) {
    *number = streams[number_of(stream)].capture, *status = *number != 0;
    return OK;
}

void fake_begin_capture(intptr_t stream) {
    static unsigned long long number;
    streams[number_of(stream)].capture = ++number, ++captures, steps = 0;
}

void fake_end_capture(intptr_t stream) { streams[number_of(stream)].capture = 0, --captures; }

// Runs the last graph that was captured, and returns its number of kernels, or -1 for a race.
int fake_replay(intptr_t handle) {
    int kernels = 0;
    const int stream = number_of(handle);
    for (struct step* step = graph; step < graph + steps; ++step) {
        if (step->kind == WAIT) merge(&streams[stream], step->event);
        if (step->kind == RECORD) merge(step->event, &streams[stream]);
        if (step->kind == LAUNCH && (++kernels, enqueue(stream, 1))) return -1;
    }
    return kernels;
}

// ---- Memory

int cuMemGetInfo_v2(size_t* free, size_t* total) { NEEDS_CONTEXT; *free = *total = memory(); return OK; }
int cuMemAlloc_v2(void** at, size_t bytes) {
    NEEDS_CONTEXT;
    if (unsafe_call()) return unsafe_call();
    return bytes <= memory() && (*at = calloc(bytes, 1)) ? (++allocations, OK) : OUT_OF_MEMORY;
}
int cuMemFree_v2(void* at) { NEEDS_CONTEXT; free(at), ++fake_frees, --allocations; return unsafe_call(); }
int cuMemHostAlloc(void** at, size_t bytes, unsigned flags) { NEEDS_CONTEXT; *at = malloc(bytes); return unsafe_call(); }
int cuMemFreeHost(void* at) { NEEDS_CONTEXT; free(at); return OK; }

// It knows no memory of the host's, and says of managed memory that it is the second GPU's.
int cuPointerGetAttributes(unsigned count, const int* which, int** values) {
    enum { DEVICE_ORDINAL = 9 };
    **values = *which == DEVICE_ORDINAL;
    return OK;
}

int cuMemsetD8Async(void* at, unsigned char byte, size_t bytes, intptr_t stream) {
    NEEDS_CONTEXT;
    fake_captured_clears += streams[number_of(stream)].capture != 0;
    memset(at, byte, bytes);
    return OK;
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, intptr_t stream) {
    NEEDS_CONTEXT;
    memcpy(to, from, bytes);
    return enqueue(number_of(stream), 0);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, intptr_t stream) { return cuMemcpyHtoDAsync_v2(to, from, bytes, stream); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, intptr_t stream) { return cuMemcpyHtoDAsync_v2(to, from, bytes, stream); }

struct side { size_t x, y; int type; char *host, *device; void* array; size_t pitch; };
struct copy { struct side from, to; size_t width, height; };
static char* row(const struct side* side, size_t at) { return (side->type == 1 ? side->host : side->device) + at * side->pitch; }
int cuMemcpy2DAsync_v2(const struct copy* copy, intptr_t stream) {
    NEEDS_CONTEXT;
    for (size_t at = 0; at < copy->height; ++at) memcpy(row(&copy->to, at), row(&copy->from, at), copy->width);
    return enqueue(number_of(stream), 0);
}

// ---- Kernels

int cuModuleLoadData(const void** module, const char* image) {
    NEEDS_CONTEXT;
    *module = image;
    return memcmp(image, "\177ELF", 4) == 0 || strstr(image, ".version") ? unsafe_call() : INVALID_IMAGE;
}

static const char copy_kernel[] = "offlow_copy_matrices";
struct matrices { char* data; long extents[3], strides[3]; };

static void copy_matrices(void** arguments) {
    enum { WHOLE, ABOVE, BELOW };
    const struct matrices *to = arguments[0], *from = arguments[1];
    const long bytes = 4 * *(int*)arguments[2], part = *(int*)arguments[3];
    for (long b = 0; b < to->extents[0]; ++b) for (long i = 0; i < to->extents[1]; ++i) for (long j = 0; j < to->extents[2]; ++j) {
#define ELEMENT(m) m->data + (b * m->strides[0] + i * m->strides[1] + j * m->strides[2]) * bytes
        if (part == WHOLE || (part == ABOVE ? i < j : i > j)) from->data ? memcpy(ELEMENT(to), ELEMENT(from), bytes) : memset(ELEMENT(to), 0, bytes);
    }
}

int cuModuleGetFunction(const void** function, const void* module, const char* name) {
    NEEDS_CONTEXT;
    *function = strcmp(name, copy_kernel) ? module : copy_kernel;
    return *name ? OK : NOT_FOUND;
}
int cuFuncGetAttribute(int* value, int which) { NEEDS_CONTEXT; *value = setting("FAKE_GPU_LOCAL_BYTES", 0); return OK; }

int cuLaunchKernel(void* function, int gx, int gy, int gz, int bx, int by, int bz, int shared_bytes, intptr_t stream, void** arguments) {
    NEEDS_CONTEXT;
    if (getenv("FAKE_GPU_FAULT")) fault = ILLEGAL_ADDRESS;
    if (getenv("FAKE_GPU_BUSY")) is_busy = 1;
    if (function == copy_kernel) copy_matrices(arguments);
    return streams[number_of(stream)].capture ? add_step((struct step){LAUNCH}) : enqueue(number_of(stream), 1);
}
int cuLaunchCooperativeKernel(void* function, int gx, int gy, int gz, int bx, int by, int bz, int shared_bytes, intptr_t stream, void** arguments) {
    return cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments);
}

DOES_NOTHING(cuFuncSetAttribute) DOES_NOTHING(cuModuleUnload) DOES_NOTHING(cuStreamDestroy_v2)
