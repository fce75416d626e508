// The three kernels of an iteration of conjugate gradients, as in anabranch_kernels::cg, on a square
// grid. Blocks of 256 threads cover a row along x, and share out the rows along y.

constexpr unsigned CG_BLOCK = 256, CG_MOST_BLOCKS = 4096;

#define FOR_EACH_POINT                                              \
    const size_t j = blockIdx.x * CG_BLOCK + threadIdx.x;           \
    for (size_t i = blockIdx.y, at = i * side + j; i < side && j < side; i += gridDim.y, at = i * side + j)

// Thread 0 gets the sum.
__device__ double sum_over_block(double value) {
    __shared__ double of_warp[CG_BLOCK / 32];
    for (int lanes = 16; lanes; lanes /= 2) value += __shfl_down_sync(~0u, value, lanes);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (unsigned warp = 1; warp < CG_BLOCK / 32; warp++) value += of_warp[warp];
    }
    return value;
}

// The block that finishes last adds up the others' sums, so that one launch gives a reproducible total.
__device__ void sum_over_grid(double value, double* total) {
    static __device__ double of_block[CG_MOST_BLOCKS];
    static __device__ unsigned finished;
    const unsigned blocks = gridDim.x * gridDim.y;
    value = sum_over_block(value);
    bool is_last = false;
    if (threadIdx.x == 0) {
        of_block[blockIdx.y * gridDim.x + blockIdx.x] = value;
        __threadfence();
        is_last = atomicInc(&finished, blocks - 1) == blocks - 1;
    }
    if (!__syncthreads_or(is_last)) return;
    __threadfence();
    value = 0;
    for (unsigned block = threadIdx.x; block < blocks; block += CG_BLOCK) value += __ldcg(of_block + block);
    value = sum_over_block(value);
    if (threadIdx.x == 0) *total = value;
}

// For a right-hand side of ones.
extern "C" __global__ void cg_start(size_t side, OUT(double) x, OUT(double) r, OUT(double) p, OUT(double) rr) {
    FOR_EACH_POINT {
        x[at] = 0;
        r[at] = p[at] = 1;
        if (at == 0) *rr = double(side * side);
    }
}

// Each of these two does a thread's share of a kernel, and returns its share of the dot product.
__device__ __forceinline__ double cg_apply_points(size_t side, IN(double) p, OUT(double) q) {
    double sum = 0;
    FOR_EACH_POINT {
        const double above = i > 0 ? p[at - side] : 0, below = i + 1 < side ? p[at + side] : 0;
        const double left = j > 0 ? p[at - 1] : 0, right = j + 1 < side ? p[at + 1] : 0;
        const double applied = 4 * p[at] - (above + below + left + right);
        q[at] = applied;
        sum += p[at] * applied;
    }
    return sum;
}

__device__ __forceinline__ double cg_advance_points(size_t side, double step, IN(double) p, IN(double) q,
                                                    OUT(double) x, OUT(double) r) {
    double sum = 0;
    FOR_EACH_POINT {
        const double residual = r[at] - step * q[at];
        x[at] += step * p[at];
        r[at] = residual;
        sum += residual * residual;
    }
    return sum;
}

extern "C" __global__ void cg_apply(size_t side, IN(double) p, OUT(double) q, double* pq) {
    sum_over_grid(cg_apply_points(side, p, q), pq);
}

extern "C" __global__ void cg_advance(size_t side, IN(double) rr, IN(double) pq, IN(double) p, IN(double) q,
                                      OUT(double) x, OUT(double) r, double* rr_next) {
    sum_over_grid(cg_advance_points(side, *rr / *pq, p, q, x, r), rr_next);
}

extern "C" __global__ void cg_redirect(size_t side, IN(double) rr, IN(double) rr_next, IN(double) r,
                                       OUT(double) p) {
    const double kept = *rr_next / *rr;
    FOR_EACH_POINT p[at] = r[at] + kept * p[at];
}

// On a small grid each block leaves its part of a dot product, and each of the next kernel adds them up.

__device__ void leave_part(double value, OUT(double) parts) {
    value = sum_over_block(value);
    if (threadIdx.x == 0) parts[blockIdx.y * gridDim.x + blockIdx.x] = value;
}

__device__ double total_of(IN(double) parts) {
    __shared__ double total;
    double value = 0;
    for (unsigned part = threadIdx.x; part < gridDim.x * gridDim.y; part += CG_BLOCK) value += parts[part];
    value = sum_over_block(value);
    if (threadIdx.x == 0) total = value;
    __syncthreads();
    return total;
}

extern "C" __global__ void cg_apply_in_parts(size_t side, IN(double) p, OUT(double) q, OUT(double) pq) {
    leave_part(cg_apply_points(side, p, q), pq);
}

extern "C" __global__ void cg_advance_in_parts(size_t side, IN(double) rr, IN(double) pq, IN(double) p,
                                               IN(double) q, OUT(double) x, OUT(double) r, OUT(double) parts) {
    leave_part(cg_advance_points(side, *rr / total_of(pq), p, q, x, r), parts);
}

extern "C" __global__ void cg_redirect_in_parts(size_t side, IN(double) rr, OUT(double) rr_next, IN(double) r,
                                                OUT(double) p, IN(double) parts) {
    const double before = *rr, after = total_of(parts), kept = after / before;
    FOR_EACH_POINT {
        p[at] = r[at] + kept * p[at];
        if (at == 0) *rr_next = after;
    }
}
