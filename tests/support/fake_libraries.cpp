// Stands in for cuBLAS, cuSOLVER and cuFFT beside fake_driver.c, and for the host's BLAS. Each routine computes by its
// definition, refuses the arguments that the real one refuses, and prints its name and its sizes.
#include <algorithm>
#include <complex>
#include <cstdio>
#include <vector>

namespace {

enum { ok, invalid_value = 7 };
enum { lower, upper };
const int workspace_length = 40;

template <class T> T conjugate(T x) { return x; }
template <class T> std::complex<T> conjugate(std::complex<T> z) { return std::conj(z); }

// Column-major, or its transpose.
template <class T> struct matrix {
    T* data;
    long leading;
    bool is_transposed = false;

    T& operator()(long i, long j) const { return is_transposed ? data[j + i * leading] : data[i + j * leading]; }
    bool holds(long rows, long columns) const { return leading >= std::max(1L, is_transposed ? columns : rows); }
};

template <class T> int gemm(long m, long n, long k, T alpha, matrix<T> a, matrix<T> b, T beta, matrix<T> c, bool is_triangle = false) {
    if (!a.holds(m, k) || !b.holds(k, n) || !c.holds(m, n)) return invalid_value;
    for (long j = 0; j < n; ++j) {
        for (long i = is_triangle ? j : 0; i < m; ++i) {
            T sum = 0;
            for (long l = 0; l < k; ++l) sum += a(i, l) * b(l, j);
            c(i, j) = alpha * sum + (beta == T(0) ? T(0) : beta * c(i, j));
        }
    }
    return ok;
}

// Gives the number of the column that has no root, or 0.
template <class T> int potrf(int n, matrix<T> a) {
    for (int j = 0; j < n; ++j) {
        for (int i = j; i < n; ++i) {
            for (int k = 0; k < j; ++k) a(i, j) -= a(i, k) * conjugate(a(j, k));
            if (i == j && !(std::real(a(j, j)) > 0)) return j + 1;
            a(i, j) = i == j ? std::sqrt(std::real(a(j, j))) : a(i, j) / a(j, j);
        }
    }
    return 0;
}

template <class T> int getrf(int n, matrix<T> a, int* pivots) {
    for (int j = 0; j < n; ++j) pivots[j] = j + 1;
    for (int j = 0; j < n; ++j) {
        for (int i = j; i < n; ++i) pivots[j] = std::abs(a(i, j)) > std::abs(a(pivots[j] - 1, j)) ? i + 1 : pivots[j];
        for (int k = 0; k < n; ++k) std::swap(a(j, k), a(pivots[j] - 1, k));
        if (a(j, j) == T(0)) return j + 1;
        for (int i = j + 1; i < n; ++i) {
            a(i, j) /= a(j, j);
            for (int k = j + 1; k < n; ++k) a(i, k) -= a(i, j) * a(j, k);
        }
    }
    return 0;
}

template <class T> void getrs(int n, int sides, matrix<T> a, const int* pivots, matrix<T> b) {
    for (int side = 0; side < sides; ++side) {
        for (int i = 0; i < n; ++i) std::swap(b(i, side), b(pivots[i] - 1, side));
        for (int i = 0; i < n; ++i) {
            for (int k = 0; k < i; ++k) b(i, side) -= a(i, k) * b(k, side);
        }
        for (int i = n - 1; i >= 0; --i) {
            for (int k = i + 1; k < n; ++k) b(i, side) -= a(i, k) * b(k, side);
            b(i, side) /= a(i, i);
        }
    }
}

struct plan {
    int length, kind, count;
};
std::vector<plan> plans;

template <class T> int transform(const char* name, int number, int kind, std::complex<T>* from, std::complex<T>* to, int sign) {
    const auto [length, own_kind, count] = plans.at(number);
    std::printf("%s %d %d %d\n", name, length, count, sign);
    const std::vector<std::complex<double>> given(from, from + length * count);
    for (int at = 0; at < length * count; ++at) {
        std::complex<double> sum = 0;
        for (int j = 0; j < length; ++j) sum += given[at / length * length + j] * std::polar(1.0, sign * 2 * M_PI * j * (at % length) / length);
        to[at] = sum;
    }
    return kind == own_kind ? ok : invalid_value;
}

}  // namespace

#define HANDLE(create, set_stream, destroy) \
    int create(void** handle) { return *handle = (void*)create, ok; } \
    int set_stream(void* handle, void*) { return handle == (void*)create ? ok : invalid_value; } \
    int destroy(void* handle) { return set_stream(handle, nullptr); }

// Refuses another library's handle, and prints the call.
#define CALLED(create, ...) \
    if (handle != (void*)create) return invalid_value; \
    std::printf("%s", __func__); \
    for (long size : std::initializer_list<long>{__VA_ARGS__}) std::printf(" %ld", size); \
    std::puts("")

#define ROUTINES(X, x, T) \
    void x##gemm_(char* ta, char* tb, int* m, int* n, int* k, T* alpha, T* a, int* lda, T* b, int* ldb, T* beta, T* c, int* ldc) { \
        std::printf("%s %c %c %d %d %d %d %d %d\n", __func__, *ta, *tb, *m, *n, *k, *lda, *ldb, *ldc); \
        gemm<T>(*m, *n, *k, *alpha, {a, *lda, *ta == 'T'}, {b, *ldb, *tb == 'T'}, *beta, {c, *ldc}); \
    } \
    int cublas##X##gemm_v2(void* handle, int ta, int tb, int m, int n, int k, T* alpha, T* a, int lda, T* b, int ldb, T* beta, T* c, int ldc) { \
        CALLED(cublasCreate_v2, ta, tb, m, n, k, lda, ldb, ldc); \
        return gemm<T>(m, n, k, *alpha, {a, lda, ta == 1}, {b, ldb, tb == 1}, *beta, {c, ldc}); \
    } \
    int cublas##X##gemmStridedBatched(void* handle, int ta, int tb, int m, int n, int k, T* alpha, T* a, int lda, long sa, T* b, int ldb, \
                                      long sb, T* beta, T* c, int ldc, long sc, int count) { \
        CALLED(cublasCreate_v2, ta, tb, m, n, k, lda, sa, ldb, sb, ldc, sc, count); \
        int status = std::min({sa, sb, sc}) < 0 ? invalid_value : ok; \
        for (; count-- && !status; a += sa, b += sb, c += sc) status = gemm<T>(m, n, k, *alpha, {a, lda, ta == 1}, {b, ldb, tb == 1}, *beta, {c, ldc}); \
        return status; \
    } \
    int cublas##X##syrk_v2(void* handle, int fill, int ta, int n, int k, T* alpha, T* a, int lda, T* beta, T* c, int ldc) { \
        CALLED(cublasCreate_v2, fill, ta, n, k, lda, ldc); \
        return gemm<T>(n, n, k, *alpha, {a, lda, ta == 1}, {a, lda, ta != 1}, *beta, {c, ldc, fill == upper}, true); \
    } \
    int cusolverDn##X##potrf_bufferSize(void*, int, int, T*, int, int* length) { return *length = workspace_length, ok; } \
    int cusolverDn##X##getrf_bufferSize(void*, int, int, T*, int, int* length) { return *length = workspace_length, ok; } \
    int cusolverDn##X##potrf(void* handle, int fill, int n, T* a, int lda, T* workspace, int length, int* info) { \
        CALLED(cusolverDnCreate, fill, n, lda, length); \
        std::fill_n(workspace, workspace_length, T(NAN)); \
        return lda < n ? invalid_value : (*info = potrf<T>(n, {a, lda, fill == upper}), ok); \
    } \
    int cusolverDn##X##getrf(void* handle, int m, int n, T* a, int lda, T* workspace, int* pivots, int* info) { \
        CALLED(cusolverDnCreate, m, n, lda); \
        std::fill_n(workspace, workspace_length, T(NAN)); \
        return lda < m ? invalid_value : (*info = getrf<T>(n, {a, lda}, pivots), ok); \
    } \
    int cusolverDn##X##getrs(void* handle, int ta, int n, int sides, T* a, int lda, int* pivots, T* b, int ldb, int* info) { \
        CALLED(cusolverDnCreate, ta, n, sides, lda, ldb); \
        return ta || lda < n || ldb < n ? invalid_value : (getrs<T>(n, sides, {a, lda}, pivots, {b, ldb}), *info = 0); \
    }

extern "C" {
HANDLE(cublasCreate_v2, cublasSetStream_v2, cublasDestroy_v2)
HANDLE(cusolverDnCreate, cusolverDnSetStream, cusolverDnDestroy)
ROUTINES(S, s, float)
ROUTINES(D, d, double)
ROUTINES(C, c, std::complex<float>)
ROUTINES(Z, z, std::complex<double>)

int cufftPlan1d(int* number, int length, int kind, int count) {
    std::printf("cufftPlan1d %d %d %d\n", length, kind, count);
    *number = plans.size();
    plans.push_back({length, kind, count});
    return ok;
}
int cufftSetStream(int, void*) { return ok; }
int cufftDestroy(int) { return ok; }
int cufftExecC2C(int plan, std::complex<float>* from, std::complex<float>* to, int sign) { return transform(__func__, plan, 0x29, from, to, sign); }
int cufftExecZ2Z(int plan, std::complex<double>* from, std::complex<double>* to, int sign) { return transform(__func__, plan, 0x69, from, to, sign); }
}
