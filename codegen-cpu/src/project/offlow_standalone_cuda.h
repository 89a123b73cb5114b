// The runtime table over the CUDA runtime, on the current device.
#pragma once
#include "offlow_standalone.h"

#include <algorithm>
#include <dlfcn.h>

#ifndef OFFLOW_OVER_DRIVER
#include <cuda_runtime.h>

namespace offlow {
// The Makefile links the libraries that the program calls.
static void* library_function(int, const char* name) { return dlsym(RTLD_DEFAULT, name); }
}  // namespace offlow
#endif

namespace offlow {
namespace standalone {

// In bytes, but for the extent.
struct box_axis {
    offlow_int extent, to_stride, from_stride;
};

// Copies runs of `run` bytes. The axes go from the innermost outwards.
inline cudaError_t copy_box(char* to, const char* from, offlow_int run, const box_axis* axes, int rank, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    if (rank == 0) return cudaMemcpyAsync(to, from, run, kind, stream);
    const box_axis outer = axes[rank - 1];
    const auto is_pitch = [&](offlow_int stride) { return stride >= run && stride <= 0x7fffffff; };
    if (rank == 1 && is_pitch(outer.to_stride) && is_pitch(outer.from_stride)) {
        return cudaMemcpy2DAsync(to, outer.to_stride, from, outer.from_stride, run, outer.extent, kind, stream);
    }
    cudaError_t status = cudaSuccess;
    for (offlow_int i = 0; i < outer.extent && status == cudaSuccess; ++i) {
        status = copy_box(to + i * outer.to_stride, from + i * outer.from_stride, run, axes, rank - 1, kind, stream);
    }
    return status;
}

}  // namespace standalone

class cuda_session : public host_session {
public:
    // The last kernel copies matrices, if the program calls a library.
    cuda_session(const void* const* kernels, int count) : kernels(kernels), copy_kernel(count - 1) {
        ranks.stream = [](void* context, void** stream) {
            cuda_session& own = *static_cast<cuda_session*>((host_session*)context);
            return *stream = own.stream, int(own.refuse_capture() || own.join());
        };
        ranks.gpu_function = [](void* context, const char* name) {
            const bool is_nccl = *name == 'n';
            void* library = dlopen(is_nccl ? "libnccl.so.2" : "libcuda.so.1", RTLD_LAZY);
            void* found = library ? dlsym(library, name) : nullptr;
            const std::string fault = std::string(is_nccl ? "NCCL" : "NVIDIA's driver") + " was not found, or has no " + name;
            return found || !static_cast<cuda_session*>((host_session*)context)->fail(fault.c_str()) ? found : nullptr;
        };
    }

    int wait() override { return check(cudaStreamSynchronize(stream)); }

    ~cuda_session() override {
        if (!finished) return;
        cudaEventSynchronize(finished);
        leave_ranks();
        cudaEventDestroy(finished);
        cudaEventDestroy(captured);
        for (void* memory : retired) cudaFree(memory);
        for (const slot& held : slots[OFFLOW_DEVICE]) cudaFree(held.memory);
        if (blas.handle) call(OFFLOW_CUBLAS, "cublasDestroy_v2", blas.handle);
        if (solver.handle) call(OFFLOW_CUSOLVER, "cusolverDnDestroy", solver.handle);
        for (const known_plan& known : plans) call(OFFLOW_CUFFT, "cufftDestroy", known.plan);
    }

private:
    const void* const* kernels;
    int copy_kernel;
    cudaStream_t stream = nullptr;
    int own_device = -1;

    // Calls share this session's memory, so each must follow the one before. A handle cannot tell whether the stream is
    // the same: the per-thread stream has one for all threads. So a call ends by recording `finished`, and the next has
    // its stream wait for that. Calls that are captured in one CUDA graph are ordered by `captured`.
    cudaEvent_t finished = nullptr, captured = nullptr;
    bool has_joined = false, is_capturing = false, was_captured = false;
    unsigned long long capture = 0, last_capture = 0;
    // The calling thread's, while a call runs.
    cudaStreamCaptureMode capture_mode;
    // Outgrown memory that a captured graph may still use.
    std::vector<void*> retired;

    struct library_handle {
        void* handle = nullptr;
        int (*set_stream)(void* handle, cudaStream_t stream) = nullptr;
    } blas, solver;

    struct known_plan {
        int kind, length, count, plan;
    };
    std::vector<known_plan> plans;

    int check(cudaError_t status) { return status == cudaSuccess ? 0 : fail(cudaGetErrorString(status)); }

    int check(int status, const char* name) {
        return status && fail((name + (" failed: status " + std::to_string(status))).c_str());
    }

    int start(void* wanted) override {
        stream = cudaStream_t(wanted);
        // It lets this thread allocate while a graph is being captured.
        capture_mode = cudaStreamCaptureModeRelaxed;
        int device = 0, count = 0;
        const bool has_device = !check(cudaGetDevice(&device));
        cudaThreadExchangeStreamCaptureMode(&capture_mode);
        if (!has_device || check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device))) return 0;
        if (own_device >= 0 && own_device != device) return fail("a state must stay on the GPU of its first call"), 0;
        own_device = device;
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        if (stream && check(cudaStreamGetCaptureInfo(stream, &status, &capture))) return 0;
        is_capturing = status != cudaStreamCaptureStatusNone;
        if (finished) join();
        return count;
    }

    // Puts the rest of this call after the earlier ones. A session that holds nothing on the device need not.
    int join() {
        if (has_joined) return 0;
        if (!captured && check(cudaEventCreateWithFlags(&captured, cudaEventDisableTiming))) return 1;
        if (!finished && check(cudaEventCreateWithFlags(&finished, cudaEventDisableTiming))) return 1;
        has_joined = true;
        if (is_capturing && was_captured && capture == last_capture) return check(cudaStreamWaitEvent(stream, captured, 0));
        was_captured |= is_capturing;
        // An external wait or record is a node of the graph, which orders its replays with the calls outside it.
        return check(cudaStreamWaitEvent(stream, finished, is_capturing ? cudaEventWaitExternal : 0));
    }

    int end() override {
        if (has_joined) check(cudaEventRecordWithFlags(finished, stream, is_capturing ? cudaEventRecordExternal : 0));
        if (has_joined && is_capturing && !check(cudaEventRecordWithFlags(captured, stream, 0))) last_capture = capture;
        has_joined = false;
        cudaThreadExchangeStreamCaptureMode(&capture_mode);
        return !error.empty();
    }

    // A replay would do none of the host's part.
    int refuse_capture() {
        return is_capturing && fail("a call that needs the host to copy or to wait cannot be captured in a CUDA graph");
    }

    void* replace(void* old, int side, offlow_int bytes, bool zeroed) override {
        if (side == OFFLOW_HOST) return host_session::replace(old, side, bytes, zeroed);
        if (join()) return nullptr;
        if (old && was_captured) {
            retired.push_back(old);
        } else if (old && (wait() || check(cudaFree(old)))) {
            return nullptr;
        }
        void* memory = nullptr;
        return check(cudaMalloc(&memory, bytes)) || (zeroed && clear(memory, bytes)) ? nullptr : memory;
    }

    // Memory is cleared once, and not by each replay of a graph.
    int clear(void* memory, offlow_int bytes) {
        if (!is_capturing) return check(cudaMemsetAsync(memory, 0, bytes, stream));
        cudaStream_t apart;
        if (check(cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking))) return 1;
        const bool has_failed = check(cudaMemsetAsync(memory, 0, bytes, apart)) || check(cudaStreamSynchronize(apart));
        return check(cudaStreamDestroy(apart)) || has_failed;
    }

    int transfer(int to_side, void* to, const offlow_int* to_strides, const void* from, const offlow_int* from_strides,
                 const offlow_int* extents, int rank, int element_bytes) override {
        if (refuse_capture()) return 1;
        std::vector<standalone::box_axis> axes;
        for (int d = 0; d < rank; ++d) {
            if (extents[d] != 1) axes.push_back({extents[d], to_strides[d] * element_bytes, from_strides[d] * element_bytes});
        }
        std::sort(axes.begin(), axes.end(), [](auto a, auto b) { return a.to_stride < b.to_stride; });
        offlow_int run = element_bytes;
        while (!axes.empty() && axes[0].to_stride == run && axes[0].from_stride == run) {
            run *= axes[0].extent;
            axes.erase(axes.begin());
        }
        const cudaMemcpyKind kind = to_side == OFFLOW_HOST ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
        return check(standalone::copy_box((char*)to, (const char*)from, run, axes.data(), int(axes.size()), kind, stream)) || wait();
    }

    int launch(int kernel, const offlow_int* grid, const int* block, int shared_bytes, int cooperative, void** arguments) override {
        if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0) return 0;
        if (grid[0] > 0x7fffffff || grid[1] > 0xffff || grid[2] > 0xffff) return fail("a grid is too large for the device");
        const dim3 blocks(grid[0], grid[1], grid[2]), threads(block[0], block[1], block[2]);
        const void* function = kernels[kernel == OFFLOW_COPY_KERNEL ? copy_kernel : kernel];
        const auto most_shared = cudaFuncAttributeMaxDynamicSharedMemorySize;
        if (shared_bytes > 12 << 10 && check(cudaFuncSetAttribute(function, most_shared, shared_bytes))) return 1;
        return check(cooperative ? cudaLaunchCooperativeKernel(function, blocks, threads, arguments, shared_bytes, stream)
                                 : cudaLaunchKernel(function, blocks, threads, arguments, shared_bytes, stream));
    }

    void* function(int library, const char* name) override {
        if (library == OFFLOW_BLAS || library == OFFLOW_OPENMP) return host_session::function(library, name);
        void* found = library_function(library, name);
        const char* title = library == OFFLOW_CUBLAS ? "cuBLAS" : library == OFFLOW_CUSOLVER ? "cuSOLVER" : "cuFFT";
        if (!found) fail((std::string(title) + " was not found, or has no " + name).c_str());
        return found;
    }

    template <class... Arguments> int call(int library, const char* name, Arguments... arguments) {
        const auto found = (int (*)(Arguments...))function(library, name);
        return !found || check(found(arguments...), name);
    }

    void* handle(int library) override {
        const bool is_blas = library == OFFLOW_CUBLAS;
        library_handle& own = is_blas ? blas : solver;
        const char* set_stream = is_blas ? "cublasSetStream_v2" : "cusolverDnSetStream";
        // A handle has a workspace, which calls share.
        if ((!is_blas && refuse_capture()) || join()) return nullptr;
        if (!own.handle && call(library, is_blas ? "cublasCreate_v2" : "cusolverDnCreate", &own.handle)) return nullptr;
        if (!own.set_stream) own.set_stream = decltype(own.set_stream)(function(library, set_stream));
        return !own.set_stream || check(own.set_stream(own.handle, stream), set_stream) ? nullptr : own.handle;
    }

    int fourier_plan(int kind, int length, int count, int* plan) override {
        const auto is_wanted = [&](const known_plan& it) { return it.kind == kind && it.length == length && it.count == count; };
        if (const auto known = std::find_if(plans.begin(), plans.end(), is_wanted); known != plans.end()) {
            *plan = known->plan;
        } else {
            if (call(OFFLOW_CUFFT, "cufftPlan1d", plan, length, kind, count)) return 1;
            plans.push_back({kind, length, count, *plan});
        }
        return call(OFFLOW_CUFFT, "cufftSetStream", *plan, stream);
    }
};

}  // namespace offlow
