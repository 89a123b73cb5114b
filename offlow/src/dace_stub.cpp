// The library through which DaCe's Python loads a compiled program.
#include <dlfcn.h>

extern "C" {

void* load_library(const char* path) {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    // OpenMP's threads outlive the program, so its library must outlive it too.
    dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
    dlopen("libomp.so", RTLD_LAZY | RTLD_NOLOAD);
    return library;
}

int is_library_loaded(const char* path) {
    void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return library && dlclose(library) == 0;
}

void* get_symbol(void* library, const char* name) { return dlsym(library, name); }

void unload_library(void* library) {
    if (library) dlclose(library);
}

}
