// The host's part of library routines, for offlow_standalone.h: the system's BLAS, and plain arithmetic.
//
// Before it stands OFFLOW_TUNED_BLAS, the names of the libraries to try.
#pragma once
#include "offlow_algebra.h"

#include <cstdlib>
#include <dlfcn.h>
#include <vector>

namespace offlow {
namespace standalone {

// Of the library that OFFLOW_BLAS names, or else of the first well-known one that loads. Null if there is none.
static void* blas_function(const char* name) {
    static void* const library = [] {
        const char* chosen = std::getenv("OFFLOW_BLAS");
        for (const char* file : {OFFLOW_TUNED_BLAS}) {
            if (void* found = dlopen(chosen && *chosen ? chosen : file, RTLD_LAZY)) return found;
        }
        return (void*)nullptr;
    }();
    return library ? dlsym(library, name) : nullptr;
}

template <class T> static void multiply_as(const void* alpha, offlow_matrices a, offlow_matrices b, const void* beta, offlow_matrices c) {
    using namespace algebra;
    // Multiply-adds that are worth starting threads for.
    const double least_for_threads = 1e5;
    const offlow_int m = rows(c), n = columns(c), depth = columns(a), count = batches(c);
    const T scale = *(const T*)alpha, kept = *(const T*)beta;
#pragma omp parallel for collapse(2) if (double(count) * m * n * depth > least_for_threads)
    for (offlow_int batch = 0; batch < count; ++batch) {
        for (offlow_int j = 0; j < n; ++j) {
            T* __restrict const column = &at<T>(c, batch, 0, j);
            for (offlow_int i = 0; i < m; ++i) column[i] = kept == T(0) ? T(0) : kept * column[i];
            for (offlow_int k = 0; k < depth; ++k) {
                const T factor = scale * at<T>(b, batch, k, j);
                for (offlow_int i = 0; i < m; ++i) column[i] += at<T>(a, batch, i, k) * factor;
            }
        }
    }
}

static void multiply(int type, const void* alpha, const offlow_matrices* a, const offlow_matrices* b, const void* beta,
                     const offlow_matrices* c) {
    const auto as = [&](auto zero) {
        typedef decltype(zero) T;
        constexpr int own = algebra::element<T>::type;
        if constexpr (algebra::is_called(OFFLOW_GEMM, OFFLOW_HOST, own)) if (type == own) multiply_as<T>(alpha, *a, *b, beta, *c);
    };
    as(float()), as(double()), as(complex64()), as(complex128());
}

typedef std::vector<complex128> signal;

// Transforms every `step`-th element of `x`, splitting by the smallest factor of their number.
static signal transformed(const complex128* x, const signal& roots, size_t step) {
    const size_t n = roots.size() / step;
    if (n == 1) return {*x};
    size_t radix = 2;
    while (n % radix) radix = radix * radix > n ? n : radix + 1;
    signal sums(n);
    for (size_t r = 0; r < radix; ++r) {
        const signal part = transformed(x + r * step, roots, step * radix);
        for (size_t k = 0; k < n; ++k) sums[k] += part[k % part.size()] * roots[r * k % n * step];
    }
    return sums;
}

static void fourier(void* signals, offlow_int length, offlow_int count, int inverse) {
    signal roots(length);
    for (offlow_int k = 0; k < length; ++k) roots[k] = exp(complex128(0, (inverse ? 2 : -2) * 3.141592653589793 * k / length));
    for (complex128* x = (complex128*)signals; count > 0; --count) {
        for (const complex128 sum : transformed(x, roots, 1)) *x++ = sum;
    }
}

}  // namespace standalone
}  // namespace offlow
