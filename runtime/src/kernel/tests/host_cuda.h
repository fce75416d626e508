// Just enough of CUDA for a host compiler to build a kernel's program and run it as one thread.

#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(threads)

struct alignas(16) ulonglong2 { unsigned long long x, y; };
struct uint3 { unsigned x, y, z; };
static const uint3 threadIdx{}, blockIdx{}, blockDim{1, 1, 1}, gridDim{1, 1, 1};

inline void* __cvta_global_to_generic(size_t address) { return (void*)address; }
inline void __threadfence_system() {}
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }

inline unsigned atomicExch(unsigned* address, unsigned value) {
    unsigned old = *address;
    *address = value;
    return old;
}

inline unsigned long long __brevll(unsigned long long a) {
    unsigned long long reversed = 0;
    for (int i = 0; i < 64; i++) reversed = reversed << 1 | (a >> i & 1);
    return reversed;
}

inline unsigned __brev(unsigned a) { return __brevll(a) >> 32; }

// Like Rust's and unlike the C library's, a GPU's minimum and maximum ignore a signalling NaN too.
template <class T> T gpu_min(T a, T b) { return a != a || b < a ? b : a; }
template <class T> T gpu_max(T a, T b) { return a != a || b > a ? b : a; }
#define fminf gpu_min<float>
#define fmaxf gpu_max<float>
#define fmin gpu_min<double>
#define fmax gpu_max<double>

#include "program.cu"

// Returns the code of the first fault, or zero.
extern "C" unsigned launch(const ab_word* words, ab_word* details) {
    unsigned claim = 0, base = 0;
    AbFault fault{};
    AbRecord record;
    memcpy(&record, words, sizeof record);
    ab_single({&claim, &fault, &base}, record);
    memcpy(details, fault.details, sizeof fault.details);
    return fault.code;
}
