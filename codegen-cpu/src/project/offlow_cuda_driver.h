// As much of the CUDA runtime as offlow_standalone_cuda.h calls, over the driver. That and NVIDIA's libraries are loaded
// when they are first used, so that the library builds with no toolkit and loads on any machine.
//
// Before it stand `offlow_images`, the compiled kernels in order of preference, and `offlow_folders`, where the
// libraries lay when it was built. Each list ends in a null pointer.
#pragma once
#define OFFLOW_OVER_DRIVER
#include "offlow_runtime.h"

#include <cstdlib>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <string>

namespace offlow {
namespace {

const int not_found = 302;

int driver_version();

// `newer` is the library of CUDA 13, which a driver for CUDA 12 cannot run. The driver itself has no `newer`.
void* open_library(const char* newer, const char* older) {
    const char* const names[] = {newer && driver_version() >= 13000 ? newer : older, older};
    for (const int flags : {RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY}) {
        for (const char* name : names) {
            if (void* library = dlopen(name, flags)) return library;
        }
    }
    for (const char* const* folder = offlow_folders; *folder; ++folder) {
        for (const char* name : names) {
            if (void* library = dlopen((std::string(*folder) + "/" + name).c_str(), RTLD_LAZY)) return library;
        }
    }
    return nullptr;
}

void* driver_function(const char* name) {
    // Without its version, the name is often that of a toolkit's stub.
    static void* const driver = open_library(nullptr, "libcuda.so.1");
    return driver ? dlsym(driver, name) : nullptr;
}

template <int Library> void* opened(const char* newer, const char* older) {
    static void* const library = open_library(newer, older);
    return library;
}

void* library_function(int which, const char* name) {
    void* library = which == OFFLOW_CUBLAS     ? opened<OFFLOW_CUBLAS>("libcublas.so.13", "libcublas.so.12")
                    : which == OFFLOW_CUSOLVER ? opened<OFFLOW_CUSOLVER>("libcusolver.so.12", "libcusolver.so.11")
                                               : opened<OFFLOW_CUFFT>("libcufft.so.12", "libcufft.so.11");
    return library ? dlsym(library, name) : nullptr;
}

// Defines a function that calls the driver's `symbol`, with parameters of the types that follow.
#define OFFLOW_IMPORT(name, symbol, ...) \
    template <class... Arguments> int name(Arguments... arguments) { \
        static const auto function = (int (*)(__VA_ARGS__))::offlow::driver_function(symbol); \
        return function ? function(arguments...) : ::offlow::not_found; \
    }

OFFLOW_IMPORT(cuDriverGetVersion, "cuDriverGetVersion", int*)
OFFLOW_IMPORT(cuInit, "cuInit", unsigned)
OFFLOW_IMPORT(cuGetErrorString, "cuGetErrorString", int, const char**)
OFFLOW_IMPORT(cuDeviceGetCount, "cuDeviceGetCount", int*)
OFFLOW_IMPORT(cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain", void**, int)
OFFLOW_IMPORT(cuCtxGetCurrent, "cuCtxGetCurrent", void**)
OFFLOW_IMPORT(cuCtxPushCurrent, "cuCtxPushCurrent_v2", void*)
OFFLOW_IMPORT(cuCtxGetDevice, "cuCtxGetDevice", int*)
OFFLOW_IMPORT(cuModuleLoadData, "cuModuleLoadData", void**, const void*)
OFFLOW_IMPORT(cuModuleGetFunction, "cuModuleGetFunction", void**, void*, const char*)
OFFLOW_IMPORT(cuFuncSetAttribute, "cuFuncSetAttribute", void*, int, int)
OFFLOW_IMPORT(cuStreamGetCaptureInfo, "cuStreamGetCaptureInfo_v2", void*, int*, unsigned long long*, void*, void*, void*)
OFFLOW_IMPORT(cuMemcpyHtoDAsync, "cuMemcpyHtoDAsync_v2", void*, const void*, size_t, void*)
OFFLOW_IMPORT(cuMemcpyDtoHAsync, "cuMemcpyDtoHAsync_v2", void*, const void*, size_t, void*)
OFFLOW_IMPORT(cuMemcpy2DAsync, "cuMemcpy2DAsync_v2", const void*, void*)
OFFLOW_IMPORT(cuLaunchKernel, "cuLaunchKernel", void*, unsigned, unsigned, unsigned, unsigned, unsigned,
              unsigned, unsigned, void*, void**, void**)
OFFLOW_IMPORT(cuLaunchCooperativeKernel, "cuLaunchCooperativeKernel", void*, unsigned, unsigned, unsigned,
              unsigned, unsigned, unsigned, unsigned, void*, void**)
OFFLOW_IMPORT(cudaDeviceGetAttribute, "cuDeviceGetAttribute", int*, int, int)
OFFLOW_IMPORT(cudaThreadExchangeStreamCaptureMode, "cuThreadExchangeStreamCaptureMode", int*)
OFFLOW_IMPORT(cudaEventCreateWithFlags, "cuEventCreate", void**, unsigned)
OFFLOW_IMPORT(cudaEventRecordWithFlags, "cuEventRecordWithFlags", void*, void*, unsigned)
OFFLOW_IMPORT(cudaEventSynchronize, "cuEventSynchronize", void*)
OFFLOW_IMPORT(cudaEventDestroy, "cuEventDestroy_v2", void*)
OFFLOW_IMPORT(cudaStreamCreateWithFlags, "cuStreamCreate", void**, unsigned)
OFFLOW_IMPORT(cudaStreamWaitEvent, "cuStreamWaitEvent", void*, void*, unsigned)
OFFLOW_IMPORT(cudaStreamDestroy, "cuStreamDestroy_v2", void*)
OFFLOW_IMPORT(cudaStreamSynchronize, "cuStreamSynchronize", void*)
OFFLOW_IMPORT(cudaMalloc, "cuMemAlloc_v2", void**, size_t)
OFFLOW_IMPORT(cuMemFree, "cuMemFree_v2", void*)
OFFLOW_IMPORT(cudaMemsetAsync, "cuMemsetD8Async", void*, unsigned char, size_t, void*)

typedef int cudaError_t, cudaStreamCaptureMode, cudaStreamCaptureStatus;
typedef void *cudaStream_t, *cudaEvent_t;
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
const int cudaSuccess = 0, cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaDevAttrMultiProcessorCount = 16;
const int cudaStreamNonBlocking = 1, cudaStreamCaptureStatusNone = 0, cudaStreamCaptureModeRelaxed = 2;
const int cudaEventDisableTiming = 2, cudaEventWaitExternal = 1, cudaEventRecordExternal = 1;

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x, unsigned y, unsigned z) : x(x), y(y), z(z) {}
};

int driver_version() {
    int version = 0;
    cuDriverGetVersion(&version);
    return version;
}

const char* cudaGetErrorString(int status) {
    const char* text = "unknown CUDA error";
    return cuGetErrorString(status, &text) == not_found ? "NVIDIA's driver is not installed" : text ? text : "unknown CUDA error";
}

// A thread that has no context gets the primary one of the GPU that the process's local rank picks.
int cudaGetDevice(int* device) {
    if (cuCtxGetDevice(device) == 0) return 0;
    int rank = 0, count = 0, status = 0;
    for (const char* name : {"SLURM_LOCALID", "LOCAL_RANK", "FLUX_TASK_LOCAL_ID", "PALS_LOCAL_RANKID", "MPI_LOCALRANKID",
                             "MV2_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"}) {
        if (const char* value = std::getenv(name)) rank = std::abs(std::atoi(value));
    }
    void* context = nullptr;
    if ((status = cuInit(0)) || (status = cuDeviceGetCount(&count))) return status;
    *device = count ? rank % count : 0;
    return (status = cuDevicePrimaryCtxRetain(&context, *device)) ? status : cuCtxPushCurrent(context);
}

int cudaFree(void* memory) { return memory ? cuMemFree(memory) : 0; }

int cudaStreamGetCaptureInfo(void* stream, int* status, unsigned long long* id) {
    return cuStreamGetCaptureInfo(stream, status, id, nullptr, nullptr, nullptr);
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, void* stream) {
    return kind == cudaMemcpyHostToDevice ? cuMemcpyHtoDAsync(to, from, bytes, stream) : cuMemcpyDtoHAsync(to, from, bytes, stream);
}

int cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                      cudaMemcpyKind kind, void* stream) {
    enum { host = 1, device };
    struct side { size_t x, y; int memory; const void *host, *device, *array; size_t pitch; };
    const bool up = kind == cudaMemcpyHostToDevice;
    const struct { side from, to; size_t width, height; } copy = {
        {0, 0, up ? host : device, from, from, nullptr, from_pitch}, {0, 0, up ? device : host, to, to, nullptr, to_pitch}, width, height};
    return cuMemcpy2DAsync((const void*)&copy, stream);
}

// Finds a kernel, which here is known by its name, in the current context.
int find_kernel(const void* name, void** function) {
    struct module { void* handle; std::map<const void*, void*> functions; };
    static std::map<void*, module> modules;
    static std::mutex turn;
    const std::lock_guard<std::mutex> lock(turn);
    void* context = nullptr;
    int status = cuCtxGetCurrent(&context);
    module& loaded = modules[context];
    for (const char* const* image = offlow_images; *image && !loaded.handle; ++image) status = cuModuleLoadData(&loaded.handle, *image);
    void*& known = loaded.functions[name];
    if (!status && !known) status = cuModuleGetFunction(&known, loaded.handle, (const char*)name);
    *function = known;
    return status;
}

int cudaFuncSetAttribute(const void* name, int attribute, int value) {
    void* function;
    const int status = find_kernel(name, &function);
    return status ? status : cuFuncSetAttribute(function, attribute, value);
}

int cudaLaunchKernel(const void* name, dim3 grid, dim3 block, void** arguments, unsigned shared, void* stream) {
    void* function;
    const int status = find_kernel(name, &function);
    return status ? status : cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments, nullptr);
}

int cudaLaunchCooperativeKernel(const void* name, dim3 grid, dim3 block, void** arguments, unsigned shared, void* stream) {
    void* function;
    const int status = find_kernel(name, &function);
    return status ? status : cuLaunchCooperativeKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments);
}

}  // namespace
}  // namespace offlow
