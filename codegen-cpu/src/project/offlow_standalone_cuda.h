// The runtime table over the CUDA runtime, on the current device. cuBLAS, cuSOLVER and cuFFT
// come in where OFFLOW_WITH_CUBLAS and its kin are defined.
#pragma once
#include "offlow_standalone.h"

#include <algorithm>
#include <array>
#include <map>

#ifndef OFFLOW_OVER_DRIVER
#include <cuda_runtime.h>
#ifdef OFFLOW_WITH_CUBLAS
#include <cublas_v2.h>
#endif
#ifdef OFFLOW_WITH_CUSOLVER
#include <cusolverDn.h>
#endif
#ifdef OFFLOW_WITH_CUFFT
#include <cufft.h>
#endif
#endif

namespace offlow {
namespace standalone {

inline int bytes_of(int type) { return type == OFFLOW_FLOAT32 ? 4 : type == OFFLOW_COMPLEX128 ? 16 : 8; }

inline cudaDataType cuda_type(int type) {
    const cudaDataType types[] = {CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F};
    return types[type];
}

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
    cuda_session(const void* const* kernels, int count) : kernels(kernels), copy_kernel(count - 1) {}

    int wait() override { return check(cudaStreamSynchronize(stream)); }

    ~cuda_session() override {
        if (!finished) return;
        cudaEventSynchronize(finished);
        cudaEventDestroy(finished);
        cudaEventDestroy(captured);
        for (void* memory : retired) cudaFree(memory);
        for (const slot& held : slots[OFFLOW_DEVICE]) cudaFree(held.memory);
        for (const slot& held : workspaces) cudaFree(held.memory);
#ifdef OFFLOW_WITH_CUBLAS
        if (blas) cublasDestroy(blas);
#endif
#ifdef OFFLOW_WITH_CUSOLVER
        if (solver) cusolverDnDestroy(solver);
#endif
#ifdef OFFLOW_WITH_CUFFT
        for (const auto& plan : plans) cufftDestroy(plan.second);
#endif
    }

private:
    const void* const* kernels;
    int copy_kernel;
    cudaStream_t stream = nullptr;
    slot workspaces[4];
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

    int check(cudaError_t status) { return status == cudaSuccess ? 0 : fail(cudaGetErrorString(status)); }

    int check(int status, const char* library) {
        const int not_found = 302;
        return status == 0 ? 0 : fail((library + (status == not_found ? " was not found" : " failed with status " + std::to_string(status))).c_str());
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
        const void* function = kernels[kernel];
        const auto most_shared = cudaFuncAttributeMaxDynamicSharedMemorySize;
        if (shared_bytes > 12 << 10 && check(cudaFuncSetAttribute(function, most_shared, shared_bytes))) return 1;
        return check(cooperative ? cudaLaunchCooperativeKernel(function, blocks, threads, arguments, shared_bytes, stream)
                                 : cudaLaunchKernel(function, blocks, threads, arguments, shared_bytes, stream));
    }

    // Null if there is no room.
    void* workspace(int number, offlow_int bytes) {
        slot& held = workspaces[number];
        if (!held.memory || held.bytes < bytes) held = {replace(held.memory, OFFLOW_DEVICE, bytes + 1, false), bytes};
        return held.memory;
    }

    // With `lower`, the elements above the diagonal become zeros.
    int copy(int type, offlow_matrices from, offlow_matrices to, bool lower = false) {
        const offlow_int most = 0xffff;
        const offlow_int grid[] = {(to.extents[1] + 15) / 16, std::min((to.extents[2] + 15) / 16, most), std::min(to.extents[0], most)};
        const int block[] = {16, 16, 1};
        int words = standalone::bytes_of(type) / 4, part = 0;
        void* arguments[] = {&to, &from, &words, &part};
        if (launch(copy_kernel, grid, block, 0, false, arguments) || !lower) return !error.empty();
        from.data = nullptr, part = 1;
        return launch(copy_kernel, grid, block, 0, false, arguments);
    }

    // A dense, column-major copy in a workspace. Its data is null after a failure.
    offlow_matrices packed(int number, int type, const offlow_matrices& m) {
        const offlow_int rows = std::max<offlow_int>(m.extents[1], 1), size = rows * m.extents[2];
        offlow_matrices dense = {workspace(number, m.extents[0] * size * standalone::bytes_of(type)),
                                 {m.extents[0], m.extents[1], m.extents[2]},
                                 {size, 1, rows}};
        if (dense.data && copy(type, m, dense)) dense.data = nullptr;
        return dense;
    }

#ifdef OFFLOW_WITH_CUBLAS
    cublasHandle_t blas = nullptr;

    int gemm(int side, int type, const void* alpha, matrices a, matrices b, const void* beta, matrices c) override {
        using standalone::leading_dimension, standalone::transposed;
        if (side == OFFLOW_HOST || standalone::is_empty(*c)) return host_session::gemm(side, type, alpha, a, b, beta, c);
        const auto is_usable = [](const offlow_matrices& m) { return leading_dimension(m) || leading_dimension(transposed(m)); };
        if (!leading_dimension(*c) && is_usable(*c)) {
            const offlow_matrices left = transposed(*b), right = transposed(*a), result = transposed(*c);
            return gemm(side, type, alpha, &left, &right, beta, &result);
        }
        const offlow_matrices left = is_usable(*a) ? *a : packed(0, type, *a), right = is_usable(*b) ? *b : packed(1, type, *b);
        const offlow_matrices result = is_usable(*c) ? *c : packed(2, type, *c);
        // The handle has a workspace, which calls share.
        if (!error.empty() || join() || (!blas && check(cublasCreate(&blas), "cuBLAS")) || check(cublasSetStream(blas, stream), "cuBLAS")) return 1;
        const auto operation = [](const offlow_matrices& m) { return leading_dimension(m) ? CUBLAS_OP_N : CUBLAS_OP_T; };
        const auto leading = [](const offlow_matrices& m) { return leading_dimension(leading_dimension(m) ? m : transposed(m)); };
        const cudaDataType data = standalone::cuda_type(type);
        const bool is_single = type == OFFLOW_FLOAT32 || type == OFFLOW_COMPLEX64;
        const int status = cublasGemmStridedBatchedEx(
            blas, operation(left), operation(right), c->extents[1], c->extents[2], a->extents[2], alpha, left.data, data,
            leading(left), left.strides[0], right.data, data, leading(right), right.strides[0], beta, result.data, data,
            leading(result), result.strides[0], c->extents[0], is_single ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_64F,
            CUBLAS_GEMM_DEFAULT);
        return check(status, "cuBLAS") || (result.data != c->data && copy(type, result, *c));
    }
#endif

#ifdef OFFLOW_WITH_CUSOLVER
    cusolverDnHandle_t solver = nullptr;

    // Factors one dense matrix in place: with `pivots` into LU, and otherwise into its lower Cholesky factor.
    int factor(int type, void* a, offlow_int n, int64_t* pivots, int* info) {
        if (refuse_capture()) return 1;
        if ((!solver && check(cusolverDnCreate(&solver), "cuSOLVER")) || check(cusolverDnSetStream(solver, stream), "cuSOLVER")) return 1;
        const cudaDataType data = standalone::cuda_type(type);
        const cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
        size_t on_device = 0, on_host = 0;
        int status = pivots ? cusolverDnXgetrf_bufferSize(solver, nullptr, n, n, data, a, n, data, &on_device, &on_host)
                            : cusolverDnXpotrf_bufferSize(solver, nullptr, lower, n, data, a, n, data, &on_device, &on_host);
        void* room = workspace(3, on_device);
        if (check(status, "cuSOLVER") || !room) return 1;
        std::vector<char> host_room(on_host + 1);
        status = pivots ? cusolverDnXgetrf(solver, nullptr, n, n, data, a, n, pivots, data, room, on_device, host_room.data(), on_host, info)
                        : cusolverDnXpotrf(solver, nullptr, lower, n, data, a, n, data, room, on_device, host_room.data(), on_host, info);
        int failed_at = 0;
        if (check(status, "cuSOLVER") || check(cudaMemcpyAsync(&failed_at, info, sizeof(int), cudaMemcpyDeviceToHost, stream)) || wait()) return 1;
        return failed_at && fail(pivots ? "a matrix to be solved for is singular" : "a matrix to be factored is not positive definite");
    }

    static void* member(int type, const offlow_matrices& m, offlow_int batch) {
        return (char*)m.data + batch * m.strides[0] * standalone::bytes_of(type);
    }

    int cholesky(int side, int type, matrices a, int lower) override {
        if (side == OFFLOW_HOST || standalone::is_empty(*a)) return host_session::cholesky(side, type, a, lower);
        const offlow_matrices wanted = lower ? *a : standalone::transposed(*a), dense = packed(0, type, wanted);
        int* info = (int*)workspace(2, sizeof(int));
        for (offlow_int batch = 0; batch < a->extents[0] && error.empty(); ++batch) {
            factor(type, member(type, dense, batch), a->extents[1], nullptr, info);
        }
        return !error.empty() || copy(type, dense, wanted, true);
    }

    int solve(int side, int type, matrices a, matrices b) override {
        if (side == OFFLOW_HOST || standalone::is_empty(*b)) return host_session::solve(side, type, a, b);
        const offlow_matrices factors = packed(0, type, *a), sides = packed(1, type, *b);
        const offlow_int n = a->extents[1];
        int64_t* pivots = (int64_t*)workspace(2, (n + 1) * sizeof(int64_t));
        const cudaDataType data = standalone::cuda_type(type);
        for (offlow_int batch = 0; batch < b->extents[0] && error.empty(); ++batch) {
            void* matrix = member(type, factors, batch);
            if (factor(type, matrix, n, pivots, (int*)(pivots + n))) return 1;
            check(cusolverDnXgetrs(solver, nullptr, CUBLAS_OP_N, n, b->extents[2], data, matrix, n, pivots, data,
                                   member(type, sides, batch), n, (int*)(pivots + n)), "cuSOLVER");
        }
        return !error.empty() || copy(type, sides, *b);
    }
#endif

#ifdef OFFLOW_WITH_CUFFT
    // By type, length and number of rows.
    std::map<std::array<offlow_int, 3>, cufftHandle> plans;

    int fft(int side, int type, matrices from, matrices to, int inverse) override {
        if (side == OFFLOW_HOST || standalone::is_empty(*to)) return host_session::fft(side, type, from, to, inverse);
        const bool is_single = type == OFFLOW_COMPLEX64;
        const std::array<offlow_int, 3> key = {type, to->extents[2], to->extents[0] * to->extents[1]};
        if (!plans.count(key)) {
            cufftHandle plan;
            if (check(cufftPlan1d(&plan, int(key[1]), is_single ? CUFFT_C2C : CUFFT_Z2Z, int(key[2])), "cuFFT")) return 1;
            plans[key] = plan;
        }
        const offlow_matrices rows = packed(0, type, standalone::transposed(*from));
        if (!rows.data || check(cufftSetStream(plans[key], stream), "cuFFT")) return 1;
        const int direction = inverse ? CUFFT_INVERSE : CUFFT_FORWARD;
        const int status = is_single ? cufftExecC2C(plans[key], (cufftComplex*)rows.data, (cufftComplex*)rows.data, direction)
                                     : cufftExecZ2Z(plans[key], (cufftDoubleComplex*)rows.data, (cufftDoubleComplex*)rows.data, direction);
        return check(status, "cuFFT") || copy(type, rows, standalone::transposed(*to));
    }
#endif
};

}  // namespace offlow
