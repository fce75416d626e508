// The tiled Cholesky factorisation on CUDASTF's streams, with a logical datum for each tile.

#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <cuda/experimental/stf.cuh>

#include "cholesky.cuh"
#include "program.h"

class TiledCholesky {
    using Tile = cuda::experimental::stf::logical_data<cuda::experimental::stf::slice<double>>;

    static constexpr size_t BLAS_WORKSPACE = 32 << 20;
    static constexpr double ONE = 1, MINUS_ONE = -1;
    static constexpr cublasFillMode_t LOWER = CUBLAS_FILL_MODE_LOWER;

    // Each stream has its own, so that no task pays for switching a handle to its stream.
    struct Libraries {
        cublasHandle_t blas;
        cusolverDnHandle_t solver;
        double* workspace;
        int workspace_length, *info;
    };

    const int order, side, count;
    cuda::experimental::stf::stream_ctx context;
    std::vector<Tile> tiles;
    std::map<cudaStream_t, Libraries> libraries;
    double* total;

    template <class Status>
    static void check(Status status) {
        if (status != Status{}) fail("a CUDA library failed with status " + std::to_string(status));
    }

    Tile& tile(int i, int j) { return tiles[i * (i + 1) / 2 + j]; }

    Libraries& on(cudaStream_t stream) {
        const auto [entry, is_new] = libraries.try_emplace(stream);
        Libraries& it = entry->second;
        if (!is_new) return it;
        void* blas_workspace;
        check(cudaMalloc(&blas_workspace, BLAS_WORKSPACE));
        check(cublasCreate(&it.blas));
        check(cublasSetStream(it.blas, stream));
        check(cublasSetWorkspace(it.blas, blas_workspace, BLAS_WORKSPACE));
        check(cusolverDnCreate(&it.solver));
        check(cusolverDnSetStream(it.solver, stream));
        check(cusolverDnDpotrf_bufferSize(it.solver, LOWER, side, nullptr, side, &it.workspace_length));
        check(cudaMalloc(&it.workspace, (it.workspace_length + 1) * sizeof(double)));
        check(cudaMalloc(&it.info, sizeof(int)));
        return it;
    }

    void wait() {
        check(cudaStreamSynchronize(context.fence()));
        check(cudaDeviceSynchronize());
    }

    dim3 grid() const { return dim3((side + 255) / 256, 32); }

    void generate() {
        for (int i = 0; i < count; i++) {
            for (int j = 0; j <= i; j++) {
                context.task(tile(i, j).write())->*[&](cudaStream_t stream, auto a) {
                    generate_tile<<<grid(), 256, 0, stream>>>(order, side, i * side, j * side, a.data_handle());
                };
            }
        }
        wait();
    }

    void factor() {
        for (int k = 0; k < count; k++) {
            context.task(tile(k, k).rw())->*[&](cudaStream_t stream, auto a) {
                const Libraries& it = on(stream);
                check(cusolverDnDpotrf(it.solver, LOWER, side, a.data_handle(), side, it.workspace,
                                       it.workspace_length, it.info));
            };
            for (int i = k + 1; i < count; i++) {
                context.task(tile(k, k).read(), tile(i, k).rw())->*[&](cudaStream_t stream, auto l, auto a) {
                    check(cublasDtrsm(on(stream).blas, CUBLAS_SIDE_RIGHT, LOWER, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT,
                                      side, side, &ONE, l.data_handle(), side, a.data_handle(), side));
                };
            }
            for (int j = k + 1; j < count; j++) {
                context.task(tile(j, k).read(), tile(j, j).rw())->*[&](cudaStream_t stream, auto a, auto c) {
                    check(cublasDsyrk(on(stream).blas, LOWER, CUBLAS_OP_N, side, side, &MINUS_ONE, a.data_handle(),
                                      side, &ONE, c.data_handle(), side));
                };
                for (int i = j + 1; i < count; i++) {
                    context.task(tile(i, k).read(), tile(j, k).read(), tile(i, j).rw())
                            ->*[&](cudaStream_t stream, auto a, auto b, auto c) {
                        check(cublasDgemm(on(stream).blas, CUBLAS_OP_N, CUBLAS_OP_T, side, side, side, &MINUS_ONE,
                                          a.data_handle(), side, b.data_handle(), side, &ONE, c.data_handle(), side));
                    };
                }
            }
        }
        check(cudaStreamSynchronize(context.fence()));
    }

    double checksum() {
        double sum = 0;
        check(cudaMemset(total, 0, sizeof sum));
        check(cudaDeviceSynchronize());
        for (int i = 0; i < count; i++) {
            for (int j = 0; j <= i; j++) {
                context.task(tile(i, j).read())->*[&](cudaStream_t stream, auto a) {
                    add_up_tile<<<grid(), 256, 0, stream>>>(order, side, i * side, j * side, a.data_handle(), total);
                };
            }
        }
        wait();
        check(cudaMemcpy(&sum, total, sizeof sum, cudaMemcpyDeviceToHost));
        return sum;
    }

public:
    TiledCholesky(int order, int side, cuda::experimental::stf::async_resources_handle& resources)
        : order(order), side(side), count(order / side), context(resources) {
        using namespace cuda::experimental::stf;
        check(cudaMalloc(&total, sizeof(double)));
        for (int index = 0; index < count * (count + 1) / 2; index++) {
            tiles.push_back(context.logical_data(shape_of<slice<double>>(size_t(side) * side)));
        }
    }

    // The libraries' handles and workspaces go with the process.
    ~TiledCholesky() {
        tiles.clear();
        context.finalize();
    }

    Run run() {
        generate();
        const Stopwatch watch;
        factor();
        const double seconds = watch.seconds();
        return {seconds, checksum(), 0};
    }
};
