// Linear algebra on the host, for offlow_standalone.h.
#pragma once

#include <algorithm>
#include <complex>
#include <dlfcn.h>

namespace offlow {
namespace standalone {

enum routine { GEMM, CHOLESKY, SOLVE, FFT };

// Calls `work` with a value of the type that `type` names. OFFLOW_WITH_ALGEBRA has four bits for each routine, which
// say in which types the program calls it. No other is compiled.
template <routine Routine, class Work> int with_type(int type, Work work) {
    constexpr int used = OFFLOW_WITH_ALGEBRA >> 4 * Routine;
    if constexpr (used & 1) if (type == OFFLOW_FLOAT32) return work(float());
    if constexpr (used & 2) if (type == OFFLOW_FLOAT64) return work(double());
    if constexpr (used & 4) if (type == OFFLOW_COMPLEX64) return work(std::complex<float>());
    if constexpr (used & 8) if (type == OFFLOW_COMPLEX128) return work(std::complex<double>());
    return 1;
}

template <class T> T& at(const offlow_matrices& m, offlow_int batch, offlow_int row, offlow_int column) {
    return ((T*)m.data)[batch * m.strides[0] + row * m.strides[1] + column * m.strides[2]];
}

template <class T> T conjugate(T x) { return x; }
template <class T> std::complex<T> conjugate(std::complex<T> z) { return std::conj(z); }

// The routine of a tuned BLAS, if the system has one: the one that OFFLOW_BLAS names, or else a well-known one.
template <class T> auto blas_gemm() {
    static void* const found = [] {
        const char* const names[] = {"sgemm_", "dgemm_", "cgemm_", "zgemm_"};
        const char* chosen = std::getenv("OFFLOW_BLAS");
        for (const char* file : {"libopenblas.so.0", "libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so", "libblis.so.4",
                                 "libflexiblas.so.3", "libnvpl_blas_lp64_gomp.so.0"}) {
            if (void* library = dlopen(chosen && *chosen ? chosen : file, RTLD_LAZY)) {
                return dlsym(library, names[2 * !std::is_floating_point_v<T> + (sizeof(std::real(T())) == 8)]);
            }
        }
        return (void*)nullptr;
    }();
    // Its integers have 32 bits, or 64 as in MKL under MKL_INTERFACE_LAYER=ILP64. With the low bytes first, the address
    // of the wider serves for both.
    typedef const offlow_int* number;
    return (void (*)(const char*, const char*, number, number, number, const T*, const T*, number, const T*, number,
                     const T*, T*, number, size_t, size_t))found;
}

template <class T> void gemm(T alpha, const offlow_matrices& a, const offlow_matrices& b, T beta, const offlow_matrices& c) {
    // The innermost loop runs down the columns of `c`.
    if (std::abs(c.strides[1]) > std::abs(c.strides[2])) return gemm(alpha, transposed(b), transposed(a), beta, transposed(c));
    const offlow_int batches = c.extents[0], rows = c.extents[1], columns = c.extents[2], depth = a.extents[2];
    const bool flip_a = !leading_dimension(a), flip_b = !leading_dimension(b);
    const offlow_int lda = leading_dimension(flip_a ? transposed(a) : a), ldb = leading_dimension(flip_b ? transposed(b) : b);
    const offlow_int ldc = leading_dimension(c), m = int(rows), n = int(columns), k = int(depth);
    if (blas_gemm<T>() && lda && ldb && ldc && m == rows && n == columns && k == depth) {
        for (offlow_int batch = 0; batch < batches; ++batch) {
            blas_gemm<T>()(flip_a ? "T" : "N", flip_b ? "T" : "N", &m, &n, &k, &alpha, &at<T>(a, batch, 0, 0), &lda,
                           &at<T>(b, batch, 0, 0), &ldb, &beta, &at<T>(c, batch, 0, 0), &ldc, 1, 1);
        }
        return;
    }
#pragma omp parallel for collapse(2) if (double(batches) * rows * columns * depth > 1e5)
    for (offlow_int batch = 0; batch < batches; ++batch) {
        for (offlow_int j = 0; j < columns; ++j) {
            for (offlow_int i = 0; i < rows; ++i) at<T>(c, batch, i, j) = beta == T(0) ? T(0) : beta * at<T>(c, batch, i, j);
            for (offlow_int k = 0; k < depth; ++k) {
                const T factor = alpha * at<T>(b, batch, k, j);
                for (offlow_int i = 0; i < rows; ++i) at<T>(c, batch, i, j) += at<T>(a, batch, i, k) * factor;
            }
        }
    }
}

// Returns whether the matrices are positive definite.
template <class T> bool lower_cholesky(const offlow_matrices& a) {
    for (offlow_int batch = 0; batch < a.extents[0]; ++batch) {
        for (offlow_int i = 0; i < a.extents[1]; ++i) {
            for (offlow_int j = 0; j <= i; ++j) {
                T rest = at<T>(a, batch, i, j);
                for (offlow_int k = 0; k < j; ++k) rest -= at<T>(a, batch, i, k) * conjugate(at<T>(a, batch, j, k));
                if (j == i && !(std::real(rest) > 0)) return false;
                at<T>(a, batch, j, i) = T(0);
                at<T>(a, batch, i, j) = j == i ? T(std::sqrt(std::real(rest))) : rest / at<T>(a, batch, j, j);
            }
        }
    }
    return true;
}

// Elimination with row pivots. Returns whether the matrices are regular.
template <class T> bool solve(const offlow_matrices& a, const offlow_matrices& b) {
    const offlow_int n = a.extents[1], width = n + b.extents[2];
    std::vector<std::vector<T>> rows(n, std::vector<T>(width));
    for (offlow_int batch = 0; batch < b.extents[0]; ++batch) {
        for (offlow_int i = 0; i < n; ++i) {
            for (offlow_int j = 0; j < width; ++j) rows[i][j] = j < n ? at<T>(a, batch, i, j) : at<T>(b, batch, i, j - n);
        }
        const auto eliminate = [&](offlow_int i, offlow_int k, offlow_int from) {
            const T factor = rows[i][k] / rows[k][k];
            for (offlow_int j = from; j < width; ++j) rows[i][j] -= factor * rows[k][j];
        };
        for (offlow_int k = 0; k < n; ++k) {
            const auto is_smaller = [&](const auto& p, const auto& q) { return std::abs(p[k]) < std::abs(q[k]); };
            rows[k].swap(*std::max_element(rows.begin() + k, rows.end(), is_smaller));
            if (rows[k][k] == T(0)) return false;
            for (offlow_int i = k + 1; i < n; ++i) eliminate(i, k, k + 1);
        }
        for (offlow_int k = n - 1; k >= 0; --k) {
            for (offlow_int i = 0; i < k; ++i) eliminate(i, k, n);
            for (offlow_int j = n; j < width; ++j) at<T>(b, batch, k, j - n) = rows[k][j] / rows[k][k];
        }
    }
    return true;
}

typedef std::vector<std::complex<double>> signal;

// Transforms every `step`-th element from `first`, splitting by the smallest factor of their number.
inline signal fourier(const signal& x, const signal& roots, size_t first, size_t step) {
    const size_t n = x.size() / step;
    if (n == 1) return {x[first]};
    size_t radix = 2;
    while (n % radix) radix = radix * radix > n ? n : radix + 1;
    signal sums(n);
    for (size_t r = 0; r < radix; ++r) {
        const signal part = fourier(x, roots, first + r * step, step * radix);
        for (size_t k = 0; k < n; ++k) sums[k] += part[k % part.size()] * roots[r * k % n * step];
    }
    return sums;
}

template <class T> void fft(const offlow_matrices& from, const offlow_matrices& to, bool inverse) {
    const offlow_int n = to.extents[2];
    signal roots(n), row(n);
    for (offlow_int k = 0; k < n; ++k) roots[k] = std::polar(1.0, (inverse ? 2 : -2) * 3.141592653589793 * k / n);
    for (offlow_int batch = 0; batch < to.extents[0]; ++batch) {
        for (offlow_int i = 0; i < to.extents[1]; ++i) {
            for (offlow_int k = 0; k < n; ++k) row[k] = at<T>(from, batch, i, k);
            const signal sums = fourier(row, roots, 0, 1);
            for (offlow_int k = 0; k < n; ++k) at<T>(to, batch, i, k) = T(sums[k]);
        }
    }
}

}  // namespace standalone
}  // namespace offlow
