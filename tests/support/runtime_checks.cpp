// A host program that holds any runtime table, and the library routines over it, to plain loops.
//
// It is a graph's global code, and takes the place of that graph's own program. Before it stand CHECKED_SIDE and
// CHECKED_ON_GPU. The variable CHECKED_FAULT asks for a call that must fail instead.
#include <vector>

namespace checks {
using offlow::complex64, offlow::complex128;
typedef offlow_matrices matrices;

const offlow_runtime* runtime;
int slots, passed;

struct failure {
    const char* message;
};

void require(bool holds, const char* message) {
    if (!holds) throw failure{message};
    ++passed;
}

// A status of the table, which has the message if there is one.
void succeeds(int status) { require(status == 0, "a call failed and gave no reason"); }

template <class T> constexpr int type = OFFLOW_COMPLEX128;
template <> constexpr int type<float> = OFFLOW_FLOAT32;
template <> constexpr int type<double> = OFFLOW_FLOAT64;
template <> constexpr int type<complex64> = OFFLOW_COMPLEX64;
template <class T> constexpr bool is_complex = type<T> >= OFFLOW_COMPLEX64;

template <class T> void gemm(T alpha, matrices a, matrices b, T beta, matrices c) {
    succeeds(offlow::call(runtime, {OFFLOW_GEMM, CHECKED_SIDE, type<T>, {a, b, c}}, alpha, beta));
}
template <class T> void cholesky(matrices a, bool lower) { succeeds(offlow::call(runtime, {OFFLOW_CHOLESKY, CHECKED_SIDE, type<T>, {a}}, lower)); }
template <class T> void solve(matrices a, matrices b) { succeeds(offlow::call(runtime, {OFFLOW_SOLVE, CHECKED_SIDE, type<T>, {a, b}})); }
template <class T> void fft(matrices from, matrices to, bool inverse) {
    succeeds(offlow::call(runtime, {OFFLOW_FFT, CHECKED_SIDE, type<T>, {from, to}}, inverse));
}

template <class T> T& at(const matrices& m, offlow_int batch, offlow_int row, offlow_int column) {
    return ((T*)m.data)[batch * m.strides[0] + row * m.strides[1] + column * m.strides[2]];
}

matrices transposed(matrices m) {
    std::swap(m.extents[1], m.extents[2]), std::swap(m.strides[1], m.strides[2]);
    return m;
}

struct shape {
    offlow_int batches, rows, columns;
};

// Column-major, row-major, padded, with no unit stride, and backwards.
const int layouts = 5;
matrices laid_out(shape size, int layout) {
    const auto [b, m, n] = size;
    const offlow_int strides[layouts][3] = {
        {m * n, 1, m}, {m * n, n, 1}, {(m + 1) * (n + 3), n + 3, 1}, {1, 2 * b, 2 * b * m}, {-m * n, -1, m}};
    const offlow_int* own = strides[layout % layouts];
    return {nullptr, {b, m, n}, {own[0], own[1], own[2]}};
}

template <class Visit> void each(const matrices& m, Visit visit) {
    for (offlow_int b = 0; b < m.extents[0]; ++b) {
        for (offlow_int i = 0; i < m.extents[1]; ++i) {
            for (offlow_int j = 0; j < m.extents[2]; ++j) visit(b, i, j);
        }
    }
}

template <class T> T made_up() {
    const T real = T(drand48() - 0.5);
    if constexpr (is_complex<T>) return T(real.re, drand48() - 0.5);
    return real;
}

// Random matrices on the host, with a twin on the checked side. Their gaps are random too.
template <class T> struct operand {
    matrices here, there;
    std::vector<T> memory;
    T* twin;

    operand(shape size, int layout) : here(laid_out(size, layout)), there(here) {
        offlow_int before = 0, count = 1;
        for (int axis = 0; axis < 3; ++axis) {
            const offlow_int span = offlow::max(here.extents[axis] - 1, 0LL) * here.strides[axis];
            before -= offlow::min(span, 0LL), count += offlow::abs(span);
        }
        while (offlow_int(memory.size()) < count) memory.push_back(made_up<T>());
        // No check has more operands at once.
        const int slot = slots++ % 4;
        twin = (T*)runtime->reserve(runtime->context, slot, CHECKED_SIDE, count * sizeof(T), false);
        succeeds(!twin);
        here.data = memory.data() + before, there.data = twin + before;
        send();
    }

    T& operator()(offlow_int b, offlow_int i, offlow_int j) { return at<T>(here, b, i, j); }
    void send() { move(CHECKED_SIDE, twin, memory.data()); }
    void fetch() { move(OFFLOW_HOST, memory.data(), twin); }

    // Whether the twin is near the host's, in the gaps too.
    bool agrees() {
        std::vector<T> found(memory.size());
        move(OFFLOW_HOST, found.data(), twin);
        return std::equal(found.begin(), found.end(), memory.begin(), is_near);
    }

    static bool is_near(complex128 a, complex128 b) { return offlow::abs(a - b) < (sizeof(offlow::real(T())) == 4 ? 1e-4 : 1e-12); }

    void move(int to_side, T* to, const T* from) {
        const offlow_int one = 1, count = memory.size();
        if (CHECKED_SIDE == OFFLOW_HOST) return (void)std::copy_n(from, count, to);
        succeeds(runtime->transfer(runtime->context, to_side, to, &one, from, &one, &count, 1, sizeof(T)));
    }
};

template <class T> complex128 times(const matrices& a, const matrices& b, offlow_int batch, offlow_int i, offlow_int j, bool conjugates = false) {
    complex128 sum = 0;
    for (offlow_int k = 0; k < a.extents[2]; ++k) {
        const complex128 right = at<T>(b, batch, k, j);
        sum += complex128(at<T>(a, batch, i, k)) * (conjugates ? offlow::conj(right) : right);
    }
    return sum;
}

template <class T> T as(complex128 value) {
    if constexpr (is_complex<T>) return T(value);
    else return T(value.re);
}

template <class T> void products_take_any_strides() {
    const offlow_int sizes[][4] = {{1, 3, 4, 2}, {2, 3, 2, 4}, {1, 1, 3, 2}, {2, 3, 1, 2}, {1, 1, 1, 3}, {1, 2, 3, 0}, {1, 0, 3, 2}};
    for (const auto& [count, m, n, k] : sizes) {
        for (int mix = 0; mix < layouts * layouts * layouts; ++mix) {
            operand<T> a({count, m, k}, mix), b({count, k, n}, mix / layouts), c({count, m, n}, mix / layouts / layouts);
            b.here.strides[0] = b.there.strides[0] *= mix % 2;
            gemm<T>(1.5, a.there, b.there, -0.5, c.there);
            each(c.here, [&](auto... at) { c(at...) = as<T>(times<T>(a.here, b.here, at...) * 1.5) - T(0.5) * c(at...); });
            require(c.agrees(), "a product is wrong");
        }
    }
}

template <class T> void a_matrix_times_its_transpose_fills_both_triangles(offlow_int n, int mix) {
    operand<T> a({1, n, 2}, mix), c({1, n, n}, mix / layouts);
    c(0, 0, 1) = NAN;
    c.send();
    gemm<T>(1.5, a.there, transposed(a.there), 0, c.there);
    each(c.here, [&](auto... at) { c(at...) = as<T>(times<T>(a.here, transposed(a.here), at...) * 1.5); });
    require(c.agrees(), "a symmetric product is wrong");
}

template <class T> void solutions_multiply_back(int layout) {
    operand<T> a({2, 4, 4}, layout), b({2, 4, 3}, layout / 2), sides({2, 4, 3}, 0);
    // Each column's pivot is in another row, and is large.
    each(a.here, [&](auto batch, auto i, auto j) { a(batch, i, j) += T(i == (j + 1) % 4 ? 3 : 0); });
    a.send();
    each(b.here, [&](auto... at) { sides(at...) = b(at...); });
    solve<T>(a.there, b.there);
    require(a.agrees(), "solving changed the matrix");
    b.fetch();
    each(b.here, [&](auto... at) { require(b.is_near(times<T>(a.here, b.here, at...), sides(at...)), "a solution is wrong"); });
}

template <class T> void factors_multiply_back(int layout, bool lower) {
    operand<T> seed({2, 4, 4}, 0), a({2, 4, 4}, layout);
    const auto hermitian = [&](auto batch, auto i, auto j) { return times<T>(seed.here, transposed(seed.here), batch, i, j, true) + complex128(i == j); };
    each(a.here, [&](auto... at) { a(at...) = as<T>(hermitian(at...)); });
    a.send();
    cholesky<T>(a.there, lower);
    a.fetch();
    const matrices factor = lower ? a.here : transposed(a.here);
    each(factor, [&](auto batch, auto i, auto j) {
        require(i >= j || at<T>(factor, batch, i, j) == T(0), "a factor is not triangular");
        const complex128 product = times<T>(factor, transposed(factor), batch, i, j, true);
        require(a.is_near(lower ? product : offlow::conj(product), hermitian(batch, i, j)), "a factor is wrong");
    });
}

template <class T> void transforms_agree_with_their_definition(int layout, offlow_int n) {
    operand<T> from({2, 3, n}, layout), to({2, 3, n}, layout + 1);
    const bool inverse = layout % 2;
    fft<T>(from.there, to.there, inverse);
    each(to.here, [&](auto batch, auto row, auto k) {
        complex128 sum = 0;
        for (offlow_int j = 0; j < n; ++j) sum += complex128(from(batch, row, j)) * offlow::exp(complex128(0, (inverse ? 2 : -2) * M_PI * j * k / n));
        to(batch, row, k) = T(sum);
    });
    require(to.agrees(), "a transform is wrong");
}

void transfers_take_any_strides(shape size, int mix) {
    operand<double> device(size, mix), host(size, mix / layouts);
    const matrices &there = device.there, &here = host.here;
    succeeds(runtime->transfer(runtime->context, OFFLOW_DEVICE, there.data, there.strides, here.data, here.strides, here.extents, 3, 8));
    each(here, [&](auto... at) { device(at...) = host(at...), host(at...) = 0; });
    require(device.agrees(), "an upload is wrong");
    succeeds(runtime->transfer(runtime->context, OFFLOW_HOST, here.data, here.strides, there.data, there.strides, here.extents, 3, 8));
    require(host.agrees(), "a download is wrong");
}

template <class T> void routines() {
    products_take_any_strides<T>();
    for (int mix = 0; mix < layouts * layouts; ++mix) a_matrix_times_its_transpose_fills_both_triangles<T>(4, mix);
    // More than one panel of the host's.
    a_matrix_times_its_transpose_fills_both_triangles<T>(131, 6);
    for (int layout = 0; layout < 2 * layouts; ++layout) {
        solutions_multiply_back<T>(layout);
        factors_multiply_back<T>(layout, layout % 2);
        if constexpr (is_complex<T>) transforms_agree_with_their_definition<T>(layout, layout < layouts ? 7 : 12);
    }
}

void provoke(const char* fault) {
    operand<double> a({1, 2, 2}, 0), b({1, 2, 1}, 0);
    each(a.here, [&](auto... at) { a(at...) = 1; });
    a.send();
    strcmp(fault, "singular") == 0 ? solve<double>(a.there, b.there) : cholesky<double>(a.there, true);
}

void all() {
    routines<float>(), routines<double>(), routines<complex64>(), routines<complex128>();
    // Enough rows for cuBLAS's `syrk`.
    if (CHECKED_ON_GPU) a_matrix_times_its_transpose_fills_both_triangles<double>(1024, 1);
    for (const shape size : {shape{2, 3, 4}, shape{1, 5, 1}, shape{3, 1, 2}}) {
        for (int mix = 0; CHECKED_SIDE == OFFLOW_DEVICE && mix < layouts * layouts; ++mix) transfers_take_any_strides(size, mix);
    }
}

}  // namespace checks

extern "C" int offlow_run(const offlow_runtime* runtime, void* const*) {
    checks::runtime = runtime;
    try {
        if (const char* fault = getenv("CHECKED_FAULT")) checks::provoke(fault);
        else checks::all();
    } catch (const checks::failure& failure) {
        return runtime->fail(runtime->context, failure.message);
    }
    fprintf(stderr, "%d checks passed\n", checks::passed);
    return 0;
}

#define offlow_run offlow_run_of_the_graph
