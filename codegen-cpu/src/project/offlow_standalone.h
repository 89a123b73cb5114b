// The runtime table over plain C++: for the host.
//
// Before it stand offlow_algebra.h, if the program calls a library, and offlow_standalone_algebra.h, if it does so on
// the host. They are slow to compile.
#pragma once
#include "offlow_runtime.h"

#include <cstdio>
#include <cstdlib>
#include <pthread.h>
#include <string>
#include <vector>

// Weak, since a program may have no OpenMP.
extern "C" int offlow_dismiss_threads(int kind) __asm__("omp_pause_resource_all") __attribute__((weak));
extern "C" void offlow_in_parallel(void (*)(void*), void*, unsigned, unsigned) __asm__("GOMP_parallel") __attribute__((weak));

namespace offlow {
namespace standalone {

// A forked child would wait for ever for the team of threads that GNU's OpenMP keeps, so that is dismissed first.
[[maybe_unused]] static const int fork_guard = pthread_atfork([] {
    const int soft = 1;
    if (offlow_dismiss_threads) offlow_dismiss_threads(soft);
}, nullptr, nullptr);

}  // namespace standalone

// Runs a program that has no device side. A session that has one overrides what it needs.
class host_session {
public:
    std::string error;
    offlow_ranks ranks = {};

    host_session() = default;
    host_session(const host_session&) = delete;

    virtual ~host_session() {
        if (state.finish) state.finish(state.fields);
        leave_ranks();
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
            entry<&host_session::fail>,
            entry<&host_session::wait>,
#ifdef OFFLOW_IS_CALLED
            algebra::perform<algebra::gpu>,
#else
            nullptr,
#endif
            [](void*, int, const char*, int, const offlow_matrices*, int) { return 0; },
            [](void*) { return 0; },
            entry<&host_session::function>,
            entry<&host_session::handle>,
            entry<&host_session::fourier_plan>,
#ifdef OFFLOW_TUNED_BLAS
            standalone::multiply,
            standalone::fourier,
#else
            nullptr,
            nullptr,
#endif
            &ranks,
        };
#ifdef OFFLOW_COMMUNICATES
        ranks.communicate = ranks::communicate;
        ranks.note = [](void*, int, const char*, offlow_int) { return 0; };
        const bool has_failed = !error.empty() || offlow_run(&table, arguments);
        ranks::conclude(&table, has_failed);
#else
        const bool has_failed = !error.empty() || offlow_run(&table, arguments);
#endif
        return outcome(end() || has_failed || !error.empty());
    }

    // A fault ends the other ranks too, which might otherwise wait for this one for ever.
    int outcome(bool has_failed) {
#ifdef OFFLOW_COMMUNICATES
        if (has_failed) mpi::end_job(error.c_str());
#endif
        return has_failed;
    }

    virtual int wait() { return 0; }

protected:
    struct slot {
        void* memory = nullptr;
        offlow_int bytes = 0;
    };

    // For each side.
    std::vector<slot> slots[2];

    void leave_ranks() {
#ifdef OFFLOW_COMMUNICATES
        ranks::release(ranks.kept);
        ranks.kept = nullptr;
#endif
    }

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
        // Negative numbers take the odd places.
        const size_t place = number < 0 ? -2 * number - 1 : 2 * number;
        if (slots[side].size() <= place) slots[side].resize(place + 1);
        slot& held = slots[side][place];
        if (!held.memory || held.bytes < bytes) held = {replace(held.memory, side, bytes, zeroed), bytes};
        return held.memory;
    }

    virtual int transfer(int, void*, const offlow_int*, const void*, const offlow_int*, const offlow_int*, int, int) { return no_device(); }
    virtual int launch(int, const offlow_int*, const int*, int, int, void**) { return no_device(); }
    virtual void* handle(int) { return no_device(), nullptr; }
    virtual int fourier_plan(int, int, int, int*) { return no_device(); }

    virtual void* function(int library, [[maybe_unused]] const char* name) {
        if (library == OFFLOW_OPENMP) return (void*)offlow_in_parallel;
#ifdef OFFLOW_TUNED_BLAS
        return standalone::blas_function(name);
#else
        return nullptr;
#endif
    }

private:
    offlow_state state = {};

    int no_device() { return fail("this program was built with no device"); }

    template <auto Method, class Result, class... Arguments> static Result entry(void* context, Arguments... arguments) {
        return (((host_session*)context)->*Method)(arguments...);
    }
};

}  // namespace offlow
