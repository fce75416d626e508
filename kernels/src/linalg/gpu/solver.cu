// What potrf needs around cuSOLVER's call. `T` is defined in front of this text.

// Transposes a square matrix in place.
extern "C" __global__ void transpose(T* a, size_t order, size_t stride) {
    const size_t row = blockIdx.y * blockDim.y + threadIdx.y;
    const size_t column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < order && column < row) {
        const T below = a[row * stride + column];
        a[row * stride + column] = a[column * stride + row];
        a[column * stride + row] = below;
    }
}

// cuSOLVER lets NaN and infinity pass, but either ends up on the factor's diagonal. One block sets
// `status` to the order of the first minor that is bad in that way or that cuSOLVER reported.
extern "C" __global__ void check_diagonal(const T* a, size_t order, size_t stride, int* status) {
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    __shared__ unsigned first_bad;  // counted from 0, so that "none" is the greatest
    if (thread == 0) first_bad = unsigned(*status) - 1;
    __syncthreads();
    for (size_t i = thread; i < order; i += blockDim.x * blockDim.y) {
        const T pivot = a[i * stride + i];
        if (!(pivot > 0 && isfinite(pivot))) atomicMin(&first_bad, unsigned(i));
    }
    __syncthreads();
    if (thread == 0) *status = int(first_bad + 1);
}
