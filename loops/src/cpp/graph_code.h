// What the graph's own C++ expects to find.
#ifndef __CUDACC_RTC__
#include <algorithm>
#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#else
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define INFINITY float(OFFLOW_INFINITY)
#define NAN float(OFFLOW_NAN)
#define M_E 2.718281828459045
#define M_PI 3.141592653589793
namespace std {
using namespace offlow;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::size_t;
}
#endif

#define DACE_HDFI OFFLOW_INLINE
#define DACE_DFI OFFLOW_INLINE
#define DACE_CONSTEXPR constexpr
#define DACE_EXPORTED extern "C"

// Device work runs in order, and host code sees its results only through copies, which wait. So these need not.
#if !defined(__CUDACC__) && !defined(CUDART_VERSION)
#define __dace_current_stream nullptr
#define cudaStreamDefault nullptr
#define DACE_GPU_CHECK(call) (call)
static inline int cudaDeviceSynchronize() { return 0; }
static inline int cudaStreamSynchronize(const void*) { return 0; }
#endif

namespace dace {
typedef bool bool_;
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32, uint;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;
using offlow::float16, offlow::bfloat16, offlow::float8_e4m3fn, offlow::float8_e5m2, offlow::complex64, offlow::complex128;
template <class T, int N> using vec = offlow::vector<T, N>;
namespace math {
using namespace offlow;
[[maybe_unused]] constexpr double pi = 3.141592653589793;
template <class T> OFFLOW_INLINE int ifloor(T a) { return int(offlow::floor(double(a))); }
template <class T> OFFLOW_INLINE T ipow(T base, unsigned count) { return count ? base * ipow(base, count - 1) : T(1); }
}
}

#ifndef __CUDACC__
template <class A, class B> OFFLOW_INLINE auto min(A a, B b) { return b < a ? b + A(0) : a + B(0); }
template <class A, class B> OFFLOW_INLINE auto max(A a, B b) { return a < b ? b + A(0) : a + B(0); }
#endif
template <class A, class B> OFFLOW_INLINE A Min(A a, B b) { return b < a ? A(b) : a; }
template <class A, class B> OFFLOW_INLINE A Max(A a, B b) { return a < b ? A(b) : a; }
template <class A> OFFLOW_INLINE A Abs(A a) { return offlow::abs(a); }
template <class A> OFFLOW_INLINE A ROUND(A a) { return offlow::round(a); }
template <class A> OFFLOW_INLINE int iround(A a) { return int(offlow::round(a)); }
template <class A> OFFLOW_INLINE int sgn(A a) { return (A(0) < a) - (a < A(0)); }
template <class A> OFFLOW_INLINE A reciprocal(A a) { return A(1) / a; }
template <class A, class B> OFFLOW_INLINE auto py_floor(A a, B b) { return offlow::floor_div(a + B(0), b + A(0)); }
template <class A, class B> OFFLOW_INLINE auto py_mod(A a, B b) { return offlow::floor_mod(a + B(0), b + A(0)); }
template <class A, class B> OFFLOW_INLINE auto Mod(A a, B b) { return offlow::floor_mod(a + B(0), b + A(0)); }
template <class A, class B> OFFLOW_INLINE auto int_floor(A a, B b) { return offlow::floor_div(a + B(0), b + A(0)); }
template <class A, class B> OFFLOW_INLINE auto int_ceil(A a, B b) { return int_floor(a + b - 1, b); }

