// The benchmark's kernels in CUDA C++, for the hand-written programs and for CUDASTF. Follows ticks.h.
//
// Every kernel takes the same scalars and then its operands, the output first, so that one launcher
// serves them all. A line of n elements has one row and n columns.

#define KERNEL(name, ...) \
    extern "C" __global__ void name(unsigned k, unsigned work, unsigned rows, unsigned cols, __VA_ARGS__)
#define OUT(type) type* __restrict__
#define IN(type) const type* __restrict__

#define ON_LINE                                               \
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x; \
    if (i >= cols) return

#define ON_GRID                                               \
    const unsigned i = blockIdx.y * blockDim.y + threadIdx.y; \
    const unsigned j = blockIdx.x * blockDim.x + threadIdx.x; \
    if (i >= rows || j >= cols) return;                       \
    const size_t at = (size_t)i * cols + j

KERNEL(tick1, OUT(unsigned) o) {
    ON_LINE;
    o[i] = mix(blend1(k, o[i]), work);
}

KERNEL(tick3, OUT(unsigned) o, IN(unsigned) a, IN(unsigned) b) {
    ON_LINE;
    o[i] = mix(blend3(k, o[i], a[i], b[i]), work);
}

KERNEL(tick4, OUT(unsigned) o, IN(unsigned) a, IN(unsigned) b, IN(unsigned) c) {
    ON_LINE;
    o[i] = mix(blend3(k, a[i], b[i], c[i]), work);
}

KERNEL(gather2, OUT(unsigned) o, IN(unsigned) a) {
    ON_LINE;
    o[i] = blend1(k, o[i]) + a[i];
}

#define SEVEN_IN(p) \
    IN(unsigned) p##1, IN(unsigned) p##2, IN(unsigned) p##3, IN(unsigned) p##4, IN(unsigned) p##5, \
    IN(unsigned) p##6, IN(unsigned) p##7
#define SEVEN_SUMMED(p) (p##1[i] + p##2[i] + p##3[i] + p##4[i] + p##5[i] + p##6[i] + p##7[i])

KERNEL(gather8, OUT(unsigned) o, SEVEN_IN(a)) {
    ON_LINE;
    o[i] = blend1(k, o[i]) + SEVEN_SUMMED(a);
}

KERNEL(gather16, OUT(unsigned) o, SEVEN_IN(a), SEVEN_IN(b), IN(unsigned) c) {
    ON_LINE;
    o[i] = blend1(k, o[i]) + SEVEN_SUMMED(a) + SEVEN_SUMMED(b) + c[i];
}

KERNEL(update_ey, OUT(float) ey, IN(float) hz) {
    ON_GRID;
    ey[at] = i == 0 ? (float)k : ey[at] - 0.5f * (hz[at] - hz[at - cols]);
}

KERNEL(update_ex, OUT(float) ex, IN(float) hz) {
    ON_GRID;
    if (j > 0) ex[at] -= 0.5f * (hz[at] - hz[at - 1]);
}

KERNEL(update_hz, OUT(float) hz, IN(float) ex, IN(float) ey) {
    ON_GRID;
    if (i + 1 < rows && j + 1 < cols) hz[at] -= 0.7f * (ex[at + 1] - ex[at] + ey[at + cols] - ey[at]);
}

KERNEL(blur, OUT(float) o, IN(float) a) {
    ON_GRID;
    const bool inside = i > 0 && j > 0 && i + 1 < rows && j + 1 < cols;
    o[at] = inside ? 0.24f * (a[at - cols] + a[at + cols] + a[at - 1] + a[at + 1]) : 0.0f;
}

KERNEL(smoothed_density, OUT(float) y, IN(float) x) {
    ON_LINE;
    float sum = 0.0f;
    for (int c = 0; c < 22; c++) {
        const float z = x[i] - 0.11f + 0.01f * c;
        sum += 0.3989423f * expf(-0.5f * z * z);
    }
    y[i] = sum / 22.0f;
}
