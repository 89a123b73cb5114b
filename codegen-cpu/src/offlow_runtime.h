// The interface between a generated host program and whatever runs it: offlow itself, its emulator, or the
// standalone header of an emitted project. It includes nothing, because parsing headers is most of a build.
#pragma once

typedef long long offlow_int;

enum offlow_side { OFFLOW_HOST, OFFLOW_DEVICE };
enum offlow_type { OFFLOW_FLOAT32, OFFLOW_FLOAT64, OFFLOW_COMPLEX64, OFFLOW_COMPLEX128 };
enum offlow_routine { OFFLOW_GEMM, OFFLOW_CHOLESKY, OFFLOW_SOLVE, OFFLOW_FFT };
enum offlow_library { OFFLOW_BLAS, OFFLOW_CUBLAS, OFFLOW_CUSOLVER, OFFLOW_CUFFT, OFFLOW_OPENMP };

// The number of the kernel that copies matrices. A program has it if it calls a library on the device.
enum { OFFLOW_COPY_KERNEL = -1 };

struct offlow_runtime;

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

// What a message does. Most are MPI's operations. Those that take more than three numbers say which.
enum offlow_verb {
    OFFLOW_SEND, OFFLOW_RECEIVE, OFFLOW_BARRIER, OFFLOW_BROADCAST, OFFLOW_REDUCE, OFFLOW_ALL_REDUCE, OFFLOW_REDUCE_SCATTER,
    OFFLOW_GATHER,             // Pairs of the extent that an array needs and the one that it has, as for a scatter.
    OFFLOW_GATHER_COUNTED,     // The count from each rank, and then its offset.
    OFFLOW_SCATTER, OFFLOW_ALL_GATHER, OFFLOW_ALL_TO_ALL,
    OFFLOW_ALL_TO_ALL_COUNTED, // The count to each rank, and then that from each.
    OFFLOW_REDISTRIBUTE,       // Twice: a grid, the extents of a block, and the grid's axis for each.
    OFFLOW_WAIT,               // For the requests in `sent`, or with none, for all. Gives the last source and tag.
    OFFLOW_OPEN, OFFLOW_RANK, OFFLOW_SIZE, OFFLOW_SPLIT, OFFLOW_FREE, OFFLOW_FROM_FORTRAN,
    OFFLOW_GRID,               // The number of axes, their extents, and for each: -1 if kept, -2, or the only coordinate.
    OFFLOW_ABORT,
    OFFLOW_LOOK_UP,            // Gives the constant or the function of MPI that `subject` names.
    OFFLOW_PACK,               // Queues the kernel that copies the nonblocking messages that have been started.
    OFFLOW_POST,               // Waits for that, and hands them to MPI. Any blocking message does both first.
};
enum offlow_among { OFFLOW_AMONG_WORLD, OFFLOW_AMONG_HANDLE, OFFLOW_AMONG_GRID, OFFLOW_AMONG_NCCL };
enum offlow_message_flag { OFFLOW_NONBLOCKING = 1, OFFLOW_ASKS_FOR_NCCL = 2 };
enum offlow_ranks_event { OFFLOW_STAGED, OFFLOW_BLOCKS, OFFLOW_RESUMES };

// Elements that travel in row-major order. `kind` is NumPy's letter for their type, 'h' for bfloat16, or '?'.
struct offlow_box {
    void* data;
    int side;
    char kind;
    int element_bytes, rank;
    offlow_int extents[8], strides[8];
};

struct offlow_message {
    int verb;
    const char* subject;
    int among, flags;
    // Of a reduction: MPI's name for it, or "avg".
    const char* fold;
    // The number of the kernel of offlow_packer.cu.
    int packer;
    struct offlow_box sent, received;
    // Room for two, or null.
    offlow_int* results;
    // The handle of the communicator, the other rank or the root, the tag, and then the verb's own.
    const offlow_int* numbers;
    int count;
};

// The part of the table for programs that communicate.
struct offlow_ranks {
    // In every runtime, this is `communicate` of offlow_ranks.h.
    int (*communicate)(const struct offlow_runtime* runtime, const struct offlow_message* message);
    // What that keeps from call to call. It starts as null.
    void* kept;
    // Fortran's handle of the communicator that stands for the world, if the caller gave one.
    int has_communicator, communicator;
    // These two are null without a real GPU. The first gives the call's stream, and fails while that is being captured.
    int (*stream)(void* context, void** stream);
    // A function of the driver or of NCCL.
    void* (*gpu_function)(void* context, const char* name);
    // For counts and profiles. It returns whether a profile is being taken.
    int (*note)(void* context, int event, const char* subject, offlow_int bytes);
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

    // A function of a library. For OFFLOW_BLAS and OFFLOW_OPENMP, null is no failure: the host need not have them.
    // Of OpenMP there is only `GOMP_parallel`.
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

    struct offlow_ranks* ranks;
};

// What the program defines. `arguments` follows its signature: an array's address, or the address of a value.
extern "C" int offlow_run(const struct offlow_runtime* runtime, void* const* arguments);
