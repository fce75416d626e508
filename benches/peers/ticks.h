// The arithmetic of the tick kernels on one element, for the host and the device.

#ifdef __CUDACC__
#define TICK_FN __device__ __forceinline__
#else
#define TICK_FN static inline
#endif

TICK_FN unsigned mix(unsigned x, unsigned work) {
    for (unsigned round = 0; round < work; round++) x = (x ^ (x >> 7)) * 1664525u + 1u;
    return x;
}

TICK_FN unsigned blend1(unsigned k, unsigned a) {
    return a * 31u + k;
}

TICK_FN unsigned blend3(unsigned k, unsigned a, unsigned b, unsigned c) {
    return a * 31u + b * 7u + c + k;
}
