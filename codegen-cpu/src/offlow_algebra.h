// Library routines on matrices of any strides. Each has here all that is particular to it: what is copied or transposed,
// which function of which library is called, and the host's own arithmetic. The runtimes know none of them by name.
//
// offlow's own runtime is built with this file, and an emitted project includes it. A new routine is a function and a
// line of `perform_as` here, a name in `offlow_routine`, and an arm of `routine` in calls.rs.
#pragma once
#include "offlow_matrices.h"

namespace offlow {
namespace algebra {
namespace {

// As NVIDIA's headers number them.
enum { fill_lower, fill_upper };

// ---- Products

// c = alpha a b + beta c, where `c` is column-major and BLAS can take `a` and `b` as they are.
template <class T> struct product {
    T alpha;
    matrices a, b;
    T beta;
    matrices c;
};

struct span {
    offlow_int first, length;
};

// One of so many parts of an extent. The cuts fall between the blocks of a BLAS's innermost loop.
inline span part(offlow_int extent, offlow_int parts, offlow_int number) {
    const auto cut = [&](offlow_int at) { return at == parts ? extent : extent * at / parts / 8 * 8; };
    return {cut(number), cut(number + 1) - cut(number)};
}

inline offlow_int common_divisor(offlow_int a, offlow_int b) { return b ? common_divisor(b, a % b) : a; }

// Has OpenMP's threads work out blocks of a product, each by a call of OpenBLAS on one thread. That library's own threads
// and OpenMP's both spin while they wait, so a program that took turns between the two would run on half the cores or less.
// Returns false, with nothing done, if there is no such clash.
template <class T, class Block> bool on_openmp_threads(const offlow_runtime* runtime, const product<T>& p, const Block& block) {
    // Multiply-adds that are worth a thread. OpenBLAS takes no more than this on one.
    const double least_for_a_thread = 1 << 18;
    const int has_own_threads = 1;
    const auto of_blas = [&](const char* name) { return runtime->function(runtime->context, OFFLOW_BLAS, name); };
    static const auto threading = (int (*)())of_blas("openblas_get_parallel");
    static const auto get_threads = (int (*)())of_blas("openblas_get_num_threads");
    static const auto set_threads = (void (*)(int))of_blas("openblas_set_num_threads");
    const double useful = double(batches(p.c)) * rows(p.c) * columns(p.c) * columns(p.a) / least_for_a_thread;
    if (useful <= 1 || !threading || threading() != has_own_threads) return false;
    const auto in_parallel = (void (*)(void (*)(void*), void*, unsigned, unsigned))runtime->function(runtime->context, OFFLOW_OPENMP, "GOMP_parallel");
    const int allowed = get_threads();
    if (!in_parallel || allowed == 1) return false;

    // Each thread packs its own rows and columns of the operands, so the blocks are as nearly square as may be.
    const offlow_int threads = useful < allowed ? offlow_int(useful) : allowed;
    const offlow_int cuts = batches(p.c) >= 4 * threads ? 1 : threads / common_divisor(threads, batches(p.c));
    offlow_int down = 1;
    const auto packed = [&](offlow_int parts) { return rows(p.c) / parts + columns(p.c) / (cuts / parts); };
    for (offlow_int parts = 2; parts <= cuts; ++parts) {
        if (cuts % parts == 0 && packed(parts) < packed(down)) down = parts;
    }
    const offlow_int across = cuts / down;
    offlow_int joined = 0, taken = 0;
    auto work = [&] {
        if (__atomic_fetch_add(&joined, 1, __ATOMIC_RELAXED) >= threads) return;
        for (offlow_int task; (task = __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED)) < batches(p.c) * cuts;) {
            block(task / cuts, part(rows(p.c), down, task % down), part(columns(p.c), across, task / down % across));
        }
    };
    set_threads(1);
    in_parallel([](void* own) { (*(decltype(work)*)own)(); }, &work, 0, 0);
    set_threads(allowed);
    return true;
}

template <class T, processor On> __attribute__((noinline)) void host_gemm(routine<T, On>& call, const product<T>& p) {
    // Fortran's integers have 32 bits, or 64 as in MKL under MKL_INTERFACE_LAYER=ILP64. With the low bytes first, the
    // address of the wider serves for both. The lengths of the two strings come last.
    typedef const offlow_int& integer;
    static const auto blas = call.template host_function<void(
        const char* transa, const char* transb, integer m, integer n, integer k, const T& alpha, const T* a, integer lda,
        const T* b, integer ldb, const T& beta, T* c, integer ldc, offlow_int, offlow_int)>("?gemm_");
    if (call.has_failed) return;
    if (!blas || max(rows(p.c), max(columns(p.c), columns(p.a))) > most_elements) {
        return call.runtime->multiply(element<T>::type, &p.alpha, &p.a, &p.b, &p.beta, &p.c);
    }
    const blas_input a = for_blas(p.a), b = for_blas(p.b);
    const auto block = [&](offlow_int batch, span down, span across) {
        blas(a.is_transposed ? "T" : "N", b.is_transposed ? "T" : "N", down.length, across.length, columns(p.a), p.alpha,
             &at<T>(p.a, batch, down.first, 0), a.leading, &at<T>(p.b, batch, 0, across.first), b.leading, p.beta,
             &at<T>(p.c, batch, down.first, across.first), leading(p.c), 1, 1);
    };
    if (on_openmp_threads(call.runtime, p, block)) return;
    for (offlow_int batch = 0; batch < batches(p.c); ++batch) block(batch, {0, rows(p.c)}, {0, columns(p.c)});
}

// Computes each panel of columns of a symmetric product from the diagonal down.
template <class T, processor On> void host_syrk(routine<T, On>& call, product<T> p) {
    // Wide enough for a product to run at full speed, and narrow enough that little above the diagonal is computed.
    const offlow_int panel = 128;
    for (offlow_int left = rows(p.c); left > 0; left -= panel) {
        p.a.extents[1] = p.c.extents[1] = left;
        p.b.extents[2] = p.c.extents[2] = min(panel, left);
        host_gemm(call, p);
        p.a.data = &at<T>(p.a, 0, panel, 0), p.b.data = &at<T>(p.b, 0, 0, panel), p.c.data = &at<T>(p.c, 0, panel, panel);
    }
}

template <class T, processor On> void device_gemm(routine<T, On>& call, const product<T>& p, bool is_symmetric) {
    static imported<int(void* handle, int transa, int transb, int m, int n, int k, const T* alpha, const void* a, int lda,
                        const void* b, int ldb, const T* beta, void* c, int ldc)>
        single = {OFFLOW_CUBLAS, "cublas?gemm_v2"};
    static imported<int(void* handle, int transa, int transb, int m, int n, int k, const T* alpha, const void* a, int lda,
                        offlow_int stride_a, const void* b, int ldb, offlow_int stride_b, const T* beta, void* c, int ldc,
                        offlow_int stride_c, int batches)>
        batched = {OFFLOW_CUBLAS, "cublas?gemmStridedBatched"};
    static imported<int(void* handle, int fill, int trans, int n, int k, const T* alpha, const void* a, int lda,
                        const T* beta, void* c, int ldc)>
        syrk = {OFFLOW_CUBLAS, "cublas?syrk_v2"};
    // With fewer rows, half a product has too few tiles to fill a GPU, and the whole is faster.
    const offlow_int least_syrk_rows = 1024;

    void* const handle = call.handle(OFFLOW_CUBLAS);
    const blas_input a = for_blas(p.a), b = for_blas(p.b);
    const offlow_int m = rows(p.c), n = columns(p.c), k = columns(p.a), ldc = leading(p.c);
    if (is_symmetric && n >= least_syrk_rows) {
        call(syrk, handle, fill_lower, a.is_transposed, n, k, &p.alpha, p.a.data, a.leading, &p.beta, p.c.data, ldc);
    } else if (batches(p.c) == 1) {
        call(single, handle, a.is_transposed, b.is_transposed, m, n, k, &p.alpha, p.a.data, a.leading, p.b.data, b.leading,
             &p.beta, p.c.data, ldc);
    } else {
        call(batched, handle, a.is_transposed, b.is_transposed, m, n, k, &p.alpha, p.a.data, a.leading, p.a.strides[0],
             p.b.data, b.leading, p.b.strides[0], &p.beta, p.c.data, ldc, p.c.strides[0], batches(p.c));
    }
}

// An input as BLAS can take it. One matrix may serve the whole batch.
template <class T, processor On> __attribute__((noinline)) matrices gemm_input(routine<T, On>& call, int slot, matrices m) {
    if (batches(m) == 1 || m.strides[0] == 0) m.extents[0] = 1, m.strides[0] = 0;
    if (!is_empty(m)) return for_blas(m).leading && m.strides[0] >= 0 ? m : call.packed(slot, m);
    // An empty sum is that of one zero.
    const matrices zeros = call.dense(slot, {nullptr, {1, max(rows(m), 1LL), max(columns(m), 1LL)}, {}});
    call.clear(zeros);
    return zeros;
}

// c = alpha a b + beta c. A `beta` of zero reads nothing of `c`.
template <class T, processor On>
int gemm(const offlow_runtime* runtime, T alpha, matrices a, matrices b, T beta, matrices c) {
    routine<T, On> call(runtime, "gemm", {a, b, c});
    if (is_empty(c)) return call.end();
    if (!leading(c)) {
        const matrices first = transposed(b);
        b = transposed(a), a = first, c = transposed(c);
    }
    const bool is_symmetric = batches(c) == 1 && rows(c) > 1 && beta == T(0) && is_same(transposed(item<T>(a, 0)), item<T>(b, 0));
    a = gemm_input(call, 0, a);
    b = is_symmetric ? transposed(a) : gemm_input(call, 1, b);
    const product<T> p = {alpha, a, b, beta, call.column_major(2, c)};
    if constexpr (On != gpu) {
        is_symmetric ? host_syrk(call, p) : host_gemm(call, p);
    } else {
        device_gemm(call, p, is_symmetric);
    }
    // Also where all was computed, so that the result is symmetric to the bit.
    if (is_symmetric) call.copy(p.c, transposed(p.c), above);
    call.put_back(c, p.c);
    return call.end();
}

// ---- Factorisations. Each works on one column-major matrix, and says whether it has factors.

template <class T> __attribute__((noinline)) void subtract_multiple(T* __restrict from, T factor, const T* column, offlow_int count) {
    for (offlow_int i = 0; i < count; ++i) from[i] -= factor * column[i];
}

template <class T> void exchange(T& a, T& b) {
    const T first = a;
    a = b, b = first;
}

// Column by column, each from those to its left.
template <class T, processor On> bool host_cholesky(routine<T, On>& call, const matrices& matrix, bool lower) {
    typedef typename element<T>::wide wide;
    const matrices target = lower ? matrix : transposed(matrix), copy = call.widened(3, target);
    const offlow_int n = call.has_failed ? 0 : rows(matrix);
    wide* const a = (wide*)copy.data;
    for (offlow_int j = 0; j < n; ++j) {
        wide* const column = a + j * n;
        for (const wide* earlier = a; earlier < column; earlier += n) subtract_multiple(column + j, conj(earlier[j]), earlier + j, n - j);
        if (real(column[j]) <= 0) return false;
        const wide root = column[j] = sqrt(real(column[j]));
        for (offlow_int i = j + 1; i < n; ++i) column[i] /= root;
    }
    call.narrow(target, copy);
    return true;
}

template <class T, processor On> bool device_cholesky(routine<T, On>& call, const matrices& a, bool lower) {
    static imported<int(void* handle, int fill, int n, void* a, int lda, int* length)>
        measure = {OFFLOW_CUSOLVER, "cusolverDn?potrf_bufferSize"};
    static imported<int(void* handle, int fill, int n, void* a, int lda, T* workspace, int length, int* info)>
        potrf = {OFFLOW_CUSOLVER, "cusolverDn?potrf"};

    void* const handle = call.handle(OFFLOW_CUSOLVER);
    int fill = lower ? fill_lower : fill_upper, length = 0, *const info = call.template scratch<int>(2, 1);
    call(measure, handle, fill, rows(a), a.data, leading(a), &length);
    call(potrf, handle, fill, rows(a), a.data, leading(a), call.template scratch<T>(3, length), length, info);
    return call.download(info) == 0;
}

// Factors `a` in place, and zeroes the other triangle.
template <class T, processor On> int cholesky(const offlow_runtime* runtime, matrices a, bool lower) {
    routine<T, On> call(runtime, "cholesky", {a});
    // The transpose of a Hermitian matrix has the transposed factor, in its other triangle.
    if (!leading(a)) a = transposed(a), lower = !lower;
    for (offlow_int batch = 0; !is_empty(a) && batch < batches(a) && !call.has_failed; ++batch) {
        const matrices target = item<T>(a, batch), factor = call.column_major(0, target);
        bool has_factors;
        if constexpr (On != gpu) {
            has_factors = host_cholesky(call, factor, lower);
        } else {
            has_factors = device_cholesky(call, factor, lower);
        }
        if (!has_factors) call.fail("a Cholesky factorisation failed: the matrix is not positive definite");
        call.clear(factor, lower ? above : below);
        call.put_back(target, factor);
    }
    return call.end();
}

// Gaussian elimination with partial pivoting.
template <class T, processor On> bool host_solve(routine<T, On>& call, const matrices& matrix, const matrices& sides) {
    typedef typename element<T>::wide wide;
    const matrices factors = call.widened(3, matrix), solution = call.widened(4, sides);
    if (call.has_failed) return true;
    const offlow_int n = rows(matrix), count = columns(sides);
    wide *const a = (wide*)factors.data, *const b = (wide*)solution.data;
    const auto size = [](wide value) { return fabs(real(value)) + fabs(imag(value)); };
    for (offlow_int j = 0; j < n; ++j) {
        wide* const column = a + j * n;
        offlow_int pivot = j;
        for (offlow_int i = j; i < n; ++i) {
            if (size(column[i]) >= size(column[pivot]) || isnan(column[i])) pivot = i;
        }
        exchange(column[j], column[pivot]);
        if (column[j] == wide(0)) return false;
        for (offlow_int later = j + 1; later < n + count; ++later) {
            wide* const other = later < n ? a + later * n : b + (later - n) * n;
            exchange(other[j], other[pivot]);
            subtract_multiple(other + j + 1, other[j] / column[j], column + j + 1, n - j - 1);
        }
    }
    for (wide* x = b; x < b + count * n; x += n) {
        for (offlow_int j = n - 1; j >= 0; --j) subtract_multiple(x, x[j] /= a[j * n + j], a + j * n, j);
    }
    call.narrow(sides, solution);
    return true;
}

template <class T, processor On> bool device_solve(routine<T, On>& call, const matrices& matrix, const matrices& b) {
    static imported<int(void* handle, int m, int n, void* a, int lda, int* length)>
        measure = {OFFLOW_CUSOLVER, "cusolverDn?getrf_bufferSize"};
    static imported<int(void* handle, int m, int n, void* a, int lda, T* workspace, int* pivots, int* info)>
        getrf = {OFFLOW_CUSOLVER, "cusolverDn?getrf"};
    static imported<int(void* handle, int trans, int n, int sides, const void* a, int lda, const int* pivots, void* b, int ldb, int* info)>
        getrs = {OFFLOW_CUSOLVER, "cusolverDn?getrs"};

    void* const handle = call.handle(OFFLOW_CUSOLVER);
    const matrices a = call.packed(1, matrix);
    const offlow_int n = rows(a);
    // The second `info` could tell only of a wrong argument, which the status does too.
    int length = 0, *const infos = call.template scratch<int>(2, 2), *const pivots = call.template scratch<int>(4, n);
    call(measure, handle, n, n, a.data, n, &length);
    call(getrf, handle, n, n, a.data, n, call.template scratch<T>(3, length), pivots, infos);
    call(getrs, handle, false, n, columns(b), a.data, n, pivots, b.data, leading(b), infos + 1);
    return call.download(infos) == 0;
}

// Replaces `b` by the solution of a x = b, and leaves `a` as it is. One matrix may serve the whole batch.
template <class T, processor On> int solve(const offlow_runtime* runtime, matrices a, matrices b) {
    routine<T, On> call(runtime, "solve", {a, b});
    for (offlow_int batch = 0; !is_empty(b) && batch < batches(b) && !call.has_failed; ++batch) {
        const matrices matrix = item<T>(a, min(batch, batches(a) - 1)), target = item<T>(b, batch);
        const matrices sides = call.column_major(0, target);
        bool has_factors;
        if constexpr (On != gpu) {
            has_factors = host_solve(call, matrix, sides);
        } else {
            has_factors = device_solve(call, matrix, sides);
        }
        if (!has_factors) call.fail("a linear system has no solution: the matrix is singular");
        call.put_back(target, sides);
    }
    return call.end();
}

// ---- Fourier transforms

// The unnormalised transform of each row.
template <class T, processor On>
int fft(const offlow_runtime* runtime, matrices from, matrices to, bool inverse) {
    routine<T, On> call(runtime, "fft", {from, to});
    if (is_empty(to)) return call.end();
    const offlow_int length = columns(to), count = batches(to) * rows(to);
    call.require_32_bits(count);
    if constexpr (On != gpu) {
        const matrices signals = call.widened(0, transposed(from));
        if (!call.has_failed) runtime->fourier(signals.data, length, count, inverse);
        call.narrow(transposed(to), signals);
    } else {
        constexpr bool is_single = element<T>::type == OFFLOW_COMPLEX64;
        static imported<int(int plan, void* from, void* to, int direction)>
            execute = {OFFLOW_CUFFT, is_single ? "cufftExecC2C" : "cufftExecZ2Z"};
        enum { c2c = 0x29, z2z = 0x69, forwards = -1, backwards = 1 };

        const matrices signals = call.packed(0, transposed(from));
        int plan = 0;
        call.has_failed = call.has_failed || runtime->fourier_plan(runtime->context, is_single ? c2c : z2z, length, count, &plan);
        call(execute, plan, signals.data, signals.data, inverse ? backwards : forwards);
        call.put_back(transposed(to), signals);
    }
    return call.end();
}

// ---- Calls

// A project compiles only what its program calls, and says what that is in OFFLOW_IS_CALLED.
#ifdef OFFLOW_EVERY_ROUTINE
constexpr bool is_called(int, int, int) { return true; }
#else
constexpr bool is_called(int routine, int side, int type) { return OFFLOW_IS_CALLED; }
#endif

template <class T> T option(const offlow_call& call, int position) { return *(const T*)call.options[position]; }

template <class T, processor On> int perform_as(const offlow_runtime* runtime, const offlow_call& call) {
    constexpr int side = routine<T, On>::side, type = element<T>::type;
    const matrices* const m = call.operands;
#define OFFLOW_ROUTINE(name) if constexpr (is_called(name, side, type)) if (call.routine == name)
    OFFLOW_ROUTINE(OFFLOW_GEMM) return gemm<T, On>(runtime, option<T>(call, 0), m[0], m[1], option<T>(call, 1), m[2]);
    OFFLOW_ROUTINE(OFFLOW_CHOLESKY) return cholesky<T, On>(runtime, m[0], option<bool>(call, 0));
    OFFLOW_ROUTINE(OFFLOW_SOLVE) return solve<T, On>(runtime, m[0], m[1]);
    if constexpr (type == OFFLOW_COMPLEX64 || type == OFFLOW_COMPLEX128) {
        OFFLOW_ROUTINE(OFFLOW_FFT) return fft<T, On>(runtime, m[0], m[1], option<bool>(call, 0));
    }
#undef OFFLOW_ROUTINE
    return (void)m, runtime->fail(runtime->context, "a library is called for a type that it does not have");
}

// `Device` is what the device's side is.
template <processor Device> int perform(const offlow_runtime* runtime, const offlow_call* call) {
    const auto as = [&](auto zero) {
        typedef decltype(zero) T;
        return call->side == OFFLOW_HOST ? perform_as<T, host>(runtime, *call) : perform_as<T, Device>(runtime, *call);
    };
    switch (call->type) {
        case OFFLOW_FLOAT32: return as(float());
        case OFFLOW_FLOAT64: return as(double());
        case OFFLOW_COMPLEX64: return as(complex64());
        default: return as(complex128());
    }
}

}  // namespace
}  // namespace algebra
}  // namespace offlow
