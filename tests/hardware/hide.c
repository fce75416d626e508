// Preloaded into a process, this makes each library with $HIDDEN_LIBRARY in its name look absent.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void* dlopen(const char* path, int flags) {
    void* (*real)(const char*, int) = (void* (*)(const char*, int))dlsym(RTLD_NEXT, "dlopen");
    const char* slash = path ? strrchr(path, '/') : NULL;
    if (path && strstr(slash ? slash : path, getenv("HIDDEN_LIBRARY"))) path = "/no/such/library.so";
    return real(path, flags);
}
