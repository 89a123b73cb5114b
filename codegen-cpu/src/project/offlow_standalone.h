// The runtime table over plain C++: for the host.
#pragma once
#include "offlow_runtime.h"

#include <cstdio>
#include <cstdlib>
#include <pthread.h>
#include <string>
#include <vector>

// Weak, since a program may have no OpenMP.
extern "C" int offlow_dismiss_threads(int kind) __asm__("omp_pause_resource_all") __attribute__((weak));

namespace offlow {
namespace standalone {

// A forked child would wait for ever for the team of threads that GNU's OpenMP keeps, so that is dismissed first.
[[maybe_unused]] static const int fork_guard = pthread_atfork([] {
    const int soft = 1;
    if (offlow_dismiss_threads) offlow_dismiss_threads(soft);
}, nullptr, nullptr);

inline bool is_empty(const offlow_matrices& m) { return m.extents[0] <= 0 || m.extents[1] <= 0 || m.extents[2] <= 0; }

inline offlow_matrices transposed(const offlow_matrices& m) {
    return {m.data, {m.extents[0], m.extents[2], m.extents[1]}, {m.strides[0], m.strides[2], m.strides[1]}};
}

// The leading dimension that makes this a column-major matrix of BLAS, or 0 if there is none.
inline int leading_dimension(const offlow_matrices& m) {
    const offlow_int rows = std::max<offlow_int>(m.extents[1], 1), leading = m.extents[2] <= 1 ? rows : m.strides[2];
    return (rows == 1 || m.strides[1] == 1) && leading >= rows && leading <= 0x7fffffff ? int(leading) : 0;
}

}  // namespace standalone
}  // namespace offlow

#ifdef OFFLOW_WITH_ALGEBRA
#include "offlow_standalone_algebra.h"
#endif

namespace offlow {

// Runs a program that has no device side. A session that has one overrides what it needs.
class host_session {
public:
    std::string error;

    host_session() = default;
    host_session(const host_session&) = delete;

    virtual ~host_session() {
        if (state.finish) state.finish(state.fields);
        for (const slot& held : slots[OFFLOW_HOST]) std::free(held.memory);
    }

    // Queues the work on a CUDA stream.
    int run(void* const* arguments, void* stream) {
        static const int never = 0;
        error.clear();
        const offlow_runtime table = {
            this,
            start(stream),
            &state,
            &never,
            entry<&host_session::reserve>,
            entry<&host_session::transfer>,
            entry<&host_session::launch>,
            entry<&host_session::gemm>,
            entry<&host_session::cholesky>,
            entry<&host_session::solve>,
            entry<&host_session::fft>,
            entry<&host_session::fail>,
        };
        const bool has_failed = !error.empty() || offlow_run(&table, arguments);
        return end() || has_failed;
    }

    virtual int wait() { return 0; }

protected:
    typedef const offlow_matrices* matrices;

    struct slot {
        void* memory = nullptr;
        offlow_int bytes = 0;
    };

    // For each side.
    std::vector<slot> slots[2];

    int fail(const char* message) {
        if (error.empty()) error = message;
        return 1;
    }

    // Returns the number of multiprocessors.
    virtual int start(void*) { return 0; }
    virtual int end() { return 0; }

    virtual void* replace(void* old, int side, offlow_int bytes, bool zeroed) {
        std::free(old);
        void* memory = side != OFFLOW_HOST ? nullptr : zeroed ? std::calloc(bytes, 1) : std::malloc(bytes);
        if (!memory) fail("out of host memory");
        return memory;
    }

    void* reserve(int number, int side, offlow_int bytes, int zeroed) {
        if (slots[side].size() <= size_t(number)) slots[side].resize(number + 1);
        slot& held = slots[side][number];
        if (!held.memory || held.bytes < bytes) held = {replace(held.memory, side, bytes, zeroed), bytes};
        return held.memory;
    }

    virtual int transfer(int, void*, const offlow_int*, const void*, const offlow_int*, const offlow_int*, int, int) {
        return fail("this program was built with no device");
    }

    virtual int launch(int, const offlow_int*, const int*, int, int, void**) {
        return fail("this program was built with no device");
    }

    // Linear algebra is slow to compile, so it is here only for programs that call it.
#ifdef OFFLOW_WITH_ALGEBRA
    virtual int gemm(int, int type, const void* alpha, matrices a, matrices b, const void* beta, matrices c) {
        return standalone::is_empty(*c) ? 0 : standalone::with_type<standalone::GEMM>(type, [&](auto zero) {
            typedef decltype(zero) T;
            standalone::gemm(*(const T*)alpha, *a, *b, *(const T*)beta, *c);
            return 0;
        });
    }

    virtual int cholesky(int, int type, matrices a, int lower) {
        return standalone::with_type<standalone::CHOLESKY>(type, [&](auto zero) {
            const bool factored = standalone::lower_cholesky<decltype(zero)>(lower ? *a : standalone::transposed(*a));
            return factored ? 0 : fail("a matrix to be factored is not positive definite");
        });
    }

    virtual int solve(int, int type, matrices a, matrices b) {
        return standalone::is_empty(*b) ? 0 : standalone::with_type<standalone::SOLVE>(type, [&](auto zero) {
            return standalone::solve<decltype(zero)>(*a, *b) ? 0 : fail("a matrix to be solved for is singular");
        });
    }

    virtual int fft(int, int type, matrices from, matrices to, int inverse) {
        return standalone::is_empty(*to) ? 0 : standalone::with_type<standalone::FFT>(type, [&](auto zero) {
            standalone::fft<decltype(zero)>(*from, *to, inverse);
            return 0;
        });
    }
#else
    virtual int gemm(int, int, const void*, matrices, matrices, const void*, matrices) { return 0; }
    virtual int cholesky(int, int, matrices, int) { return 0; }
    virtual int solve(int, int, matrices, matrices) { return 0; }
    virtual int fft(int, int, matrices, matrices, int) { return 0; }
#endif

private:
    offlow_state state = {};

    template <auto Method, class Result, class... Arguments> static Result entry(void* context, Arguments... arguments) {
        return (((host_session*)context)->*Method)(arguments...);
    }
};

}  // namespace offlow
