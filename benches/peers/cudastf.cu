// The CUDASTF peer: runs exported programs, and the pipeline, in either of CUDASTF's modes, and
// the Cholesky factorisation on its streams.
//
// Usage: cudastf stream|graph JOB...    where a job is a program's file, `pipeline` or `cholesky:ORDER/TILE`

#include <algorithm>
#include <csignal>
#include <deque>
#include <cuda/experimental/stf.cuh>

#include "program.h"
#include "ticks.h"
#include "kernels.cuh"
#include "cudastf_cholesky.cuh"

namespace stf = cuda::experimental::stf;
using stf::cuda_safe_call;

// Within the range where graph_ctx is fastest, and a multiple of every listed program's period, so
// that each stage updates the executable graph of the one before.
constexpr unsigned TASKS_PER_GRAPH = 192;

__global__ void do_nothing() {}

template <class Element, class... Inputs>
using Kernel = void (*)(unsigned, unsigned, unsigned, unsigned, Element*, Inputs...);

// One run of a program, in a context of its own.
template <class Context>
class Interpreter {
    static constexpr bool builds_graphs = std::is_same_v<Context, stf::graph_ctx>;

    const Program& program;
    unsigned* const pinned;
    Context context;
    std::vector<stf::logical_data<stf::slice<unsigned>>> buffers;
    unsigned tasks_in_graph = 0;
    unsigned reads = 0;

    void before_task() {
        if (builds_graphs && tasks_in_graph++ == TASKS_PER_GRAPH) {
            context.fence();
            tasks_in_graph = 1;
        }
    }

    void wait() {
        cuda_safe_call(cudaStreamSynchronize(context.fence()));
        tasks_in_graph = 0;
    }

    template <class Element, class... Inputs, class... Dependencies>
    void launch(Kernel<Element, Inputs...> kernel, const Step& step, Dependencies... dependencies) {
        before_task();
        const unsigned rows = program.rows, cols = program.cols;
        const dim3 block = rows == 1 ? dim3(256) : dim3(128, 2);
        const dim3 grid((cols + block.x - 1) / block.x, (rows + block.y - 1) / block.y);
        context.cuda_kernel(std::move(dependencies)...)->*[&](auto output, auto... inputs) {
            return stf::cuda_kernel_desc(kernel, grid, block, 0, step.k, step.work, rows, cols,
                                         reinterpret_cast<Element*>(output.data_handle()),
                                         reinterpret_cast<const Element*>(inputs.data_handle())...);
        };
    }

    void host_read(stf::logical_data<stf::slice<unsigned>>& buffer) {
        if constexpr (builds_graphs) {
            context.host_launch(buffer.read())->*[this](auto words) { reads = fold(reads, words(0)); };
            wait();
        } else {
            // Waiting on the task's stream is over twice as fast as a host callback.
            context.task(stf::exec_place::host(), buffer.read())->*[this](cudaStream_t stream, auto words) {
                cuda_safe_call(cudaStreamSynchronize(stream));
                reads = fold(reads, words(0));
            };
        }
    }

    void host_task(stf::logical_data<stf::slice<unsigned>>& buffer) {
        before_task();
        context.host_launch(buffer.rw())->*[](auto words) {
            for (size_t i = 0; i < words.size(); i++) words(i) += 1;
        };
    }

    void submit(const Step& step) {
        auto& o = buffers[step.operands[0]];
        const auto in = [&](int index) { return buffers[step.operands[index]].read(); };
        switch (step.action) {
        case Action::Tick1: return launch(tick1, step, o.rw());
        case Action::Tick3: return launch(tick3, step, o.rw(), in(1), in(2));
        case Action::Tick4: return launch(tick4, step, o.write(), in(1), in(2), in(3));
        case Action::UpdateEy: return launch(update_ey, step, o.rw(), in(1));
        case Action::UpdateEx: return launch(update_ex, step, o.rw(), in(1));
        case Action::UpdateHz: return launch(update_hz, step, o.rw(), in(1), in(2));
        case Action::Wait: return wait();
        case Action::HostRead: return host_read(o);
        case Action::HostTask: return host_task(o);
        }
    }

public:
    Interpreter(const Program& program, unsigned* pinned, stf::async_resources_handle& resources)
        : program(program), pinned(pinned), context(resources) {
        std::copy(program.initial.begin(), program.initial.end(), pinned);
        for (unsigned index = 0; index < program.buffers; index++) {
            buffers.push_back(context.logical_data(pinned + index * program.length(), program.length()));
            // Puts the data on the device before the clock starts.
            context.cuda_kernel(buffers.back().rw())->*[](auto) {
                return stf::cuda_kernel_desc(do_nothing, dim3(1), dim3(1), 0);
            };
        }
        wait();
    }

    Run run() {
        const Stopwatch watch;
        for (const Step& step : program.steps) submit(step);
        const double seconds = watch.seconds();
        context.finalize();
        return {seconds, program.checksum(pinned), reads};
    }
};

template <class Context>
void measure_program(const Program& program, stf::async_resources_handle& resources) {
    unsigned* pinned;
    cuda_safe_call(cudaMallocHost(&pinned, program.initial.size() * sizeof(unsigned)));
    measure_and_reply([&] { return Interpreter<Context>(program, pinned, resources).run(); });
    cuda_safe_call(cudaFreeHost(pinned));
}

template <class Context>
void measure_pipeline(stf::async_resources_handle& resources) {
    const unsigned length = 1u << 26;
    // graph_ctx pins a vector and never unpins it, so only new vectors are ordinary ones. The old ones
    // are kept, or the new would come at their addresses.
    std::deque<std::vector<float>> vectors;
    measure_and_reply([&]() -> Run {
        std::vector<float>& x = vectors.emplace_back(length);
        std::vector<float>& y = vectors.emplace_back(length);
        for (unsigned i = 0; i < length; i++) x[i] = (i % 1000) / 1000.0f;
        Context context(resources);
        const Stopwatch watch;
        auto xs = context.logical_data(x.data(), x.size());
        auto ys = context.logical_data(y.data(), y.size());
        context.cuda_kernel(ys.write(), xs.read())->*[&](auto output, auto input) {
            return stf::cuda_kernel_desc(smoothed_density, dim3(length / 256), dim3(256), 0, 0u, 0u, 1u, length,
                                         output.data_handle(), input.data_handle());
        };
        context.finalize();
        const double seconds = watch.seconds();
        return {seconds, sum(y.data(), length), 0};
    });
}

template <class Context>
void serve(const std::vector<std::string>& jobs) {
    stf::async_resources_handle resources;
    for (const std::string& job : jobs) {
        if (job == "pipeline") {
            measure_pipeline<Context>(resources);
        } else if (int order, side; std::sscanf(job.c_str(), "cholesky:%d/%d", &order, &side) == 2) {
            TiledCholesky cholesky(order, side, resources);
            measure_and_reply([&] { return cholesky.run(); });
        } else {
            measure_program<Context>(Program(job), resources);
        }
    }
}

int main(int argc, char** argv) {
    const std::string mode = argc > 1 ? argv[1] : "";
    if (mode != "stream" && mode != "graph") fail("the first argument is stream or graph");
    // CUDASTF aborts on an error, and the core dump of a CUDA process takes seconds.
    std::signal(SIGABRT, [](int) { std::_Exit(128 + SIGABRT); });
    cuda_safe_call(cudaFree(nullptr));
    const std::vector<std::string> jobs(argv + 2, argv + argc);
    mode == "stream" ? serve<stf::stream_ctx>(jobs) : serve<stf::graph_ctx>(jobs);
}
