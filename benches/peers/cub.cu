// The peer of the stock kernels: CUB's reduce and scan, and a copy in place of a transpose.
//
// Usage: cub JOB...    where a job is reduce, scan or transpose, as in compare/workloads/primitives.rs

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include "program.h"
#include "ticks.h"

constexpr unsigned SIDE = 1 << 14, LENGTH = SIDE * SIDE, REPEATS = 10;

void check(cudaError_t status) {
    if (status != cudaSuccess) fail(cudaGetErrorString(status));
}

__global__ void generate(unsigned* x) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i] = mix(i, 3);
}

// A copy's elements count as if they had been transposed.
__global__ void weigh(unsigned* y, bool transposed) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] *= mix(transposed ? i % SIDE * SIDE + i / SIDE : i, 2) | 1;
}

struct Vectors {
    static constexpr size_t BYTES = LENGTH * sizeof(unsigned);

    unsigned *x, *y, *total;
    void* scratch;
    size_t scratch_bytes;
    cudaStream_t stream;

    Vectors() {
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        check(cudaMalloc(&x, BYTES));
        check(cudaMalloc(&y, BYTES));
        check(cudaMalloc(&total, sizeof *total));
        size_t for_reduce, for_scan;
        check(cub::DeviceReduce::Sum(nullptr, for_reduce, x, total, LENGTH));
        check(cub::DeviceScan::InclusiveSum(nullptr, for_scan, x, y, LENGTH));
        scratch_bytes = std::max(for_reduce, for_scan);
        check(cudaMalloc(&scratch, scratch_bytes));
        generate<<<LENGTH / 256, 256, 0, stream>>>(x);
    }

    cudaError_t reduce(const unsigned* input) {
        return cub::DeviceReduce::Sum(scratch, scratch_bytes, input, total, LENGTH, stream);
    }

    cudaError_t enqueue(const std::string& job) {
        if (job == "reduce") return reduce(x);
        if (job == "scan") return cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, x, y, LENGTH, stream);
        if (job == "transpose") return cudaMemcpyAsync(y, x, BYTES, cudaMemcpyDeviceToDevice, stream);
        fail("unknown job " + job);
    }

    Run run(const std::string& job) {
        check(cudaMemsetAsync(y, 0, BYTES, stream));
        check(cudaMemsetAsync(total, 0, sizeof *total, stream));
        check(cudaStreamSynchronize(stream));
        const Stopwatch watch;
        for (unsigned i = 0; i < REPEATS; i++) check(enqueue(job));
        check(cudaStreamSynchronize(stream));
        const double seconds = watch.seconds();

        if (job != "reduce") {
            weigh<<<LENGTH / 256, 256, 0, stream>>>(y, job == "transpose");
            check(reduce(y));
        }
        unsigned checksum;
        check(cudaMemcpyAsync(&checksum, total, sizeof checksum, cudaMemcpyDeviceToHost, stream));
        check(cudaStreamSynchronize(stream));
        return {seconds, double(checksum), 0};
    }
};

int main(int argc, char** argv) {
    Vectors vectors;
    for (int job = 1; job < argc; job++) measure_and_reply([&] { return vectors.run(argv[job]); });
}
