// What the routines of offlow_algebra.h are made of: layouts, copies, and the functions of libraries.
#pragma once
#include "offlow_prelude.h"
#include "offlow_runtime.h"

namespace offlow {
namespace algebra {
// A process may hold several copies, and each keeps the functions that it has found to itself.
namespace {

// The emulator has a device's memory but none of NVIDIA's libraries, so the host's arithmetic stands in for them.
enum processor { host, gpu, emulator };

// `letter` marks the type in the names of BLAS, and the host factors and transforms in `wide`.
template <int Type, char Letter, class Wide> struct element_traits {
    static constexpr int type = Type;
    static constexpr char letter = Letter;
    typedef Wide wide;
};
template <class T> struct element;
template <> struct element<float> : element_traits<OFFLOW_FLOAT32, 'S', double> {};
template <> struct element<double> : element_traits<OFFLOW_FLOAT64, 'D', double> {};
template <> struct element<complex64> : element_traits<OFFLOW_COMPLEX64, 'C', complex128> {};
template <> struct element<complex128> : element_traits<OFFLOW_COMPLEX128, 'Z', complex128> {};

// ---- Layouts

typedef offlow_matrices matrices;

// Libraries count in 32 bits.
constexpr offlow_int most_elements = 0x7fffffff;

inline offlow_int batches(const matrices& m) { return m.extents[0]; }
inline offlow_int rows(const matrices& m) { return m.extents[1]; }
inline offlow_int columns(const matrices& m) { return m.extents[2]; }
inline bool is_empty(const matrices& m) { return batches(m) <= 0 || rows(m) <= 0 || columns(m) <= 0; }
inline bool is_same(const matrices& a, const matrices& b) { return __builtin_memcmp(&a, &b, sizeof(a)) == 0; }

inline matrices transposed(const matrices& m) {
    return {m.data, {batches(m), columns(m), rows(m)}, {m.strides[0], m.strides[2], m.strides[1]}};
}

template <class T> T& at(const matrices& m, offlow_int batch, offlow_int row, offlow_int column) {
    return ((T*)m.data)[batch * m.strides[0] + row * m.strides[1] + column * m.strides[2]];
}

// One matrix of the batch.
template <class T> matrices item(const matrices& m, offlow_int batch) {
    return {&at<T>(m, batch, 0, 0), {1, rows(m), columns(m)}, {0, m.strides[1], m.strides[2]}};
}

// The distance between columns, or 0 if BLAS cannot take the matrices as column-major.
inline offlow_int leading(const matrices& m) {
    const offlow_int distance = columns(m) == 1 ? rows(m) : m.strides[2];
    const bool fits = distance == rows(m) || (distance > rows(m) && distance <= most_elements);
    return fits && (rows(m) == 1 || m.strides[1] == 1) ? distance : 0;
}

// How BLAS takes an input. `leading` is 0 if it cannot.
struct blas_input {
    bool is_transposed;
    offlow_int leading;
};

inline blas_input for_blas(const matrices& m) {
    const offlow_int distance = leading(m);
    return {!distance, distance ? distance : leading(transposed(m))};
}

// ---- Copies

// Which elements of each matrix are meant. The triangles leave out the diagonal.
enum part { whole, above, below };

// With no data in `from`, it writes zeros.
template <class To, class From> __attribute__((noinline)) void convert(matrices to, matrices from, part only = whole) {
    for (offlow_int batch = 0; batch < batches(to); ++batch) {
        for (offlow_int j = 0; j < columns(to); ++j) {
            for (offlow_int i = only == below ? j + 1 : 0, end = only == above ? min(j, rows(to)) : rows(to); i < end; ++i) {
                // Vectors would gain little on strided copies, and are slow to compile.
                __asm__ volatile("" :);
                at<To>(to, batch, i, j) = from.data ? To(at<From>(from, batch, i, j)) : To(0);
            }
        }
    }
}

// ---- Calls

// A function of one of NVIDIA's libraries. In its name, `?` stands for the letter of the type.
template <class Function> struct imported {
    int library;
    const char* name;
    Function* address = nullptr;
};

// One call of a routine on elements of type T. After a step has failed, the later ones do nothing.
//
// A `slot` names scratch memory, which lasts until the routine uses that slot again.
template <class T, processor On> struct routine {
    static constexpr int side = On == host ? OFFLOW_HOST : OFFLOW_DEVICE;
    const offlow_runtime* const runtime;
    bool has_failed;

    template <int Count> routine(const offlow_runtime* runtime, const char* name, const matrices (&operands)[Count]) : runtime(runtime) {
        has_failed = runtime->begin_routine(runtime->context, side, name, sizeof(T), operands, Count);
        for (const matrices& m : operands) require_32_bits(max(batches(m), max(rows(m), columns(m))));
    }

    // The routine's status.
    int end() { return runtime->end_routine(runtime->context) || has_failed; }

    void fail(const char* message) {
        if (!has_failed) has_failed = runtime->fail(runtime->context, message);
    }

    // The host has arithmetic of its own for what is larger.
    void require_32_bits(offlow_int extent) {
        if (On == host || extent <= most_elements) return;
        fail("a library cannot take a dimension of over 2147483647 elements; the pass `expand-library-nodes` rewrites the call as maps");
    }

    template <class Element> Element* scratch(int slot, offlow_int count, int where = side) {
        if (has_failed) return nullptr;
        void* memory = runtime->reserve(runtime->context, -1 - slot, where, max(count, 1LL) * sizeof(Element), false);
        has_failed = !memory;
        return (Element*)memory;
    }

    // Room for column-major matrices of the same extents, with no gaps.
    template <class Element = T> matrices dense(int slot, const matrices& like, int where = side) {
        const offlow_int size = rows(like) * columns(like);
        return {scratch<Element>(slot, batches(like) * size, where),
                {batches(like), rows(like), columns(like)},
                {batches(like) > 1 ? size : 0, 1, rows(like)}};
    }

    // With no data in `from`, it writes zeros.
    __attribute__((noinline)) void copy(matrices to, matrices from, part only = whole) {
        if (has_failed) return;
        if constexpr (On == host) {
            convert<T, T>(to, from, only);
        } else {
            // A square block uses whole sectors of memory whichever way each side runs. The kernel loops over what is
            // beyond the most blocks that a grid has along y and z.
            const int edge = 16, block[] = {edge, edge, 1};
            const offlow_int most = 65535;
            const offlow_int grid[] = {(rows(to) + edge - 1) / edge, min((columns(to) + edge - 1) / edge, most), min(batches(to), most)};
            int words = sizeof(T) / 4, which = only;
            void* arguments[] = {&to, &from, &words, &which};
            has_failed = runtime->launch(runtime->context, OFFLOW_COPY_KERNEL, grid, block, 0, false, arguments);
        }
    }

    void clear(const matrices& m, part only = whole) { copy(m, matrices{}, only); }

    // A dense copy.
    __attribute__((noinline)) matrices packed(int slot, const matrices& m) {
        const matrices room = dense(slot, m);
        copy(room, m);
        return room;
    }

    matrices column_major(int slot, const matrices& m) { return leading(m) && m.strides[0] >= 0 ? m : packed(slot, m); }

    // Ends what `packed` or `column_major` began.
    void put_back(const matrices& target, const matrices& result) {
        if (result.data != target.data) copy(target, result);
    }

    // A dense copy in double precision, for the host's arithmetic.
    matrices widened(int slot, const matrices& m) {
        const matrices room = dense<typename element<T>::wide>(slot, m, OFFLOW_HOST);
        if (!has_failed) convert<typename element<T>::wide, T>(room, m);
        return room;
    }

    void narrow(const matrices& target, const matrices& wide) {
        if (!has_failed) convert<T, typename element<T>::wide>(target, wide);
    }

    // Waits for an integer on the device.
    int download(const int* from) {
        const offlow_int one = 1;
        int value = 0;
        has_failed = has_failed || runtime->transfer(runtime->context, OFFLOW_HOST, &value, &one, from, &one, &one, 1, sizeof(int));
        return value;
    }

    void* handle(int library) {
        void* found = has_failed ? nullptr : runtime->handle(runtime->context, library);
        has_failed = !found;
        return found;
    }

    // The function of the system's BLAS, or null.
    template <class Function> Function* host_function(const char* name) {
        return (Function*)runtime->function(runtime->context, OFFLOW_BLAS, spelled(name, element<T>::letter - 'A' + 'a').text);
    }

    template <class Function, class... Arguments> void operator()(imported<Function>& function, Arguments... arguments) {
        if (!has_failed && !function.address) function.address = (Function*)find(function.library, function.name);
        if (has_failed) return;
        if (const int status = function.address(arguments...)) report(function.library, function.name, status);
    }

private:
    struct words {
        char text[128];
    };

    static words spelled(const char* name, char letter = element<T>::letter) {
        words spelling;
        __builtin_snprintf(spelling.text, sizeof(spelling.text), "%s", name);
        if (char* mark = __builtin_strchr(spelling.text, '?')) *mark = letter;
        return spelling;
    }

    __attribute__((noinline)) void* find(int library, const char* name) {
        void* address = runtime->function(runtime->context, library, spelled(name).text);
        has_failed = !address;
        return address;
    }

    __attribute__((noinline)) void report(int library, const char* name, int status) {
        const int out_of_memory = library == OFFLOW_CUBLAS ? 3 : 2;
        const char* format = status == out_of_memory ? "%s failed: the GPU is out of memory" : "%s failed: status %d";
        words message;
        __builtin_snprintf(message.text, sizeof(message.text), format, spelled(name).text, status);
        fail(message.text);
    }
};

}  // namespace
}  // namespace algebra
}  // namespace offlow
