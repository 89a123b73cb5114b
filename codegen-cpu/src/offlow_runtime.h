// The interface between a generated host program and whatever runs it: offlow itself, its emulator, or the
// standalone header of an emitted project. It includes nothing, because parsing headers is most of a build.
#pragma once

typedef long long offlow_int;

enum offlow_side { OFFLOW_HOST, OFFLOW_DEVICE };
enum offlow_type { OFFLOW_FLOAT32, OFFLOW_FLOAT64, OFFLOW_COMPLEX64, OFFLOW_COMPLEX128 };
enum offlow_routine { OFFLOW_GEMM, OFFLOW_CHOLESKY, OFFLOW_SOLVE, OFFLOW_FFT };
enum offlow_library { OFFLOW_BLAS, OFFLOW_CUBLAS, OFFLOW_CUSOLVER, OFFLOW_CUFFT };

// The number of the kernel that copies matrices. A program has it if it calls a library on the device.
enum { OFFLOW_COPY_KERNEL = -1 };

// A batch of matrices. Extents and strides are (batch, row, column), in elements; strides may be anything, 0 included.
struct offlow_matrices {
    void* data;
    offlow_int extents[3];
    offlow_int strides[3];
};

// A call of a routine of offlow_algebra.h, which says what each takes.
struct offlow_call {
    int routine, side, type;
    // The inputs, and then the output.
    struct offlow_matrices operands[3];
    // The address of each of its other arguments, on the host.
    const void* const* options;
};

// What the graph's own C++ keeps from call to call. It starts as nulls, and the first call may fill it. The runtime then
// calls `finish` after the last call.
struct offlow_state {
    void* fields;
    void (*finish)(void* fields);
    // Where the threads of a call leave the fault that they have met.
    const char* fault;
};

// Device work is queued in order, and the host waits only in a copy to the host, or in `wait`. A function that
// returns int gives 0 for success; after anything else, or a null pointer, the program returns at once, and the runtime
// has the message.
struct offlow_runtime {
    void* context;
    int multiprocessors;
    struct offlow_state* state;

    // Long loops look here, and the program returns 1 once it is not 0.
    const volatile int* stop;

    // Memory for a slot, kept between calls and replaced only when it must grow. If `zeroed`, new memory is zeros.
    // Negative slots are those of library routines.
    void* (*reserve)(void* context, int slot, int side, offlow_int bytes, int zeroed);

    // Copies a strided box to `to_side` from the other side. Strides count elements.
    int (*transfer)(void* context, int to_side, void* to, const offlow_int* to_strides, const void* from,
                    const offlow_int* from_strides, const offlow_int* extents, int rank, int element_bytes);

    // `arguments` holds the address of each argument. A grid with no blocks launches nothing.
    int (*launch)(void* context, int kernel, const offlow_int* grid, const int* block, int shared_bytes,
                  int cooperative, void** arguments);

    // Reports a fault that the program found, and returns non-zero.
    int (*fail)(void* context, const char* message);

    // Waits for the work that is queued on the device, if there is one.
    int (*wait)(void* context);

    // In every runtime, this is `perform` of offlow_algebra.h.
    int (*call)(const struct offlow_runtime* runtime, const struct offlow_call* call);

    // ---- The rest serves only that

    // All the work between these two is counted and timed as one call. The second follows even if the first fails.
    int (*begin_routine)(void* context, int side, const char* name, int element_bytes,
                         const struct offlow_matrices* operands, int count);
    int (*end_routine)(void* context);

    // A function of a library. For OFFLOW_BLAS, null is no failure: the host need not have one.
    void* (*function)(void* context, int library, const char* name);

    // The handle of cuBLAS or cuSOLVER, on this call's stream. The host waits for cuSOLVER, so a capture refuses that.
    void* (*handle)(void* context, int library);

    // What `cufftPlan1d` gives, kept between calls and on this call's stream.
    int (*fourier_plan)(void* context, int kind, int length, int count, int* plan);

    // On the host, with no BLAS: c = alpha a b + beta c. No extent is 0, and each column of `c` is contiguous.
    void (*multiply)(int type, const void* alpha, const struct offlow_matrices* a, const struct offlow_matrices* b,
                     const void* beta, const struct offlow_matrices* c);

    // On the host, in place: the unnormalised transforms of signals of complex doubles, which lie end to end.
    void (*fourier)(void* signals, offlow_int length, offlow_int count, int inverse);
};

// What the program defines. `arguments` follows its signature: an array's address, or the address of a value.
extern "C" int offlow_run(const struct offlow_runtime* runtime, void* const* arguments);
