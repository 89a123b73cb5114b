// The interface between a generated host program and whatever runs it: offlow itself, its emulator, or the
// standalone header of an emitted project. It includes nothing, because parsing headers is most of a build.
#pragma once

typedef long long offlow_int;

enum offlow_side { OFFLOW_HOST, OFFLOW_DEVICE };
enum offlow_type { OFFLOW_FLOAT32, OFFLOW_FLOAT64, OFFLOW_COMPLEX64, OFFLOW_COMPLEX128 };

// A batch of matrices. Extents and strides are (batch, row, column), in elements; strides may be anything, 0 included.
struct offlow_matrices {
    void* data;
    offlow_int extents[3];
    offlow_int strides[3];
};

// What the graph's own C++ keeps from call to call. It starts as nulls, and the first call may fill it. The runtime then
// calls `finish` after the last call.
struct offlow_state {
    void* fields;
    void (*finish)(void* fields);
};

// Device work is queued in order, and the host waits only in a copy to the host. A function that returns int gives
// 0 for success; after anything else, or a null pointer, the program returns at once, and the runtime has the message.
struct offlow_runtime {
    void* context;
    int multiprocessors;
    struct offlow_state* state;

    // Long loops look here, and the program returns 1 once it is not 0.
    const volatile int* stop;

    // Memory for a slot, kept between calls and replaced only when it must grow. If `zeroed`, new memory is zeros.
    void* (*reserve)(void* context, int slot, int side, offlow_int bytes, int zeroed);

    // Copies a strided box to `to_side` from the other side. Strides count elements.
    int (*transfer)(void* context, int to_side, void* to, const offlow_int* to_strides, const void* from,
                    const offlow_int* from_strides, const offlow_int* extents, int rank, int element_bytes);

    // `arguments` holds the address of each argument. A grid with no blocks launches nothing.
    int (*launch)(void* context, int kernel, const offlow_int* grid, const int* block, int shared_bytes,
                  int cooperative, void** arguments);

    // c = alpha a b + beta c. The factors are in host memory.
    int (*gemm)(void* context, int side, int type, const void* alpha, const struct offlow_matrices* a,
                const struct offlow_matrices* b, const void* beta, const struct offlow_matrices* c);

    // Factors `a` in place, and zeroes the other triangle.
    int (*cholesky)(void* context, int side, int type, const struct offlow_matrices* a, int lower);

    // Replaces `b` by the solution of a x = b, and leaves `a` as it is.
    int (*solve)(void* context, int side, int type, const struct offlow_matrices* a, const struct offlow_matrices* b);

    // The unnormalised transform of each row.
    int (*fft)(void* context, int side, int type, const struct offlow_matrices* from, const struct offlow_matrices* to,
               int inverse);

    // Reports a fault that the program found, and returns non-zero.
    int (*fail)(void* context, const char* message);
};

// What the program defines. `arguments` follows its signature: an array's address, or the address of a value.
extern "C" int offlow_run(const struct offlow_runtime* runtime, void* const* arguments);
