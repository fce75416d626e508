// The Cholesky cases' matrix and checksum, for the hand-written programs and for CUDASTF.
//
// A tile is column-major and square, and its first element is (top, left) of a matrix of order n. Both
// kernels take blocks along x to cover a column, and any number along y.

extern "C" __global__ void generate_tile(size_t n, size_t side, size_t top, size_t left, double* tile) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= side) return;
    for (size_t column = blockIdx.y; column < side; column += gridDim.y) {
        const double distance = fabs(double(top + row) - double(left + column));
        tile[column * side + row] = 1 / (1 + distance) + (distance == 0 ? n : 0);
    }
}

// Adds the elements below the matrix's diagonal, and its last one, to `total`.
extern "C" __global__ void add_up_tile(size_t n, size_t side, size_t top, size_t left, const double* tile,
                                       double* total) {
    const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    double sum = 0;
    for (size_t column = blockIdx.y; row < side && column < side; column += gridDim.y) {
        const size_t i = top + row, j = left + column;
        if (i > j || (i == j && j == n - 1)) sum += tile[column * side + row];
    }
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
