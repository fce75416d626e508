// Follows every translated kernel: the entry points that map threads to work-items.

struct AbRecord {
    ab_word words[AB_RECORD_WORDS];
};

struct AbTable {
    AbRecord records[AB_TABLE_RECORDS];
};

// A kernel may be started early. It waits here until those before it have finished, and lets the
// next one start early in turn.
__device__ __forceinline__ void ab_await_predecessors() {
#if __CUDA_ARCH__ >= 900
#ifdef AB_EARLY
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#else
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
#endif
}

struct AbPosition {
    ab_word at[AB_RANK];
};

// Runs a work-item that has faulted once more, to say why. Checks that need not keep their
// operands fold into a few predicates, which nearly halves the instructions of a stencil.
__device__ __noinline__ void ab_explain(const AbFaultLog& log, const ab_word* record, AbPosition position) {
    ab_item<true>(record, position.at, {log, (unsigned)record[0]});
}

// Every axis strides by the grid, so any grid covers any extent.
__device__ __forceinline__ void ab_run(const AbFaultLog& log, const ab_word* record, unsigned plane, unsigned planes) {
    if (log.brief) ab_await_predecessors();
    const ab_word* extent = record + 2;
    AbPosition position;
    ab_word (&at)[AB_RANK] = position.at;
#define AB_STRIDE(axis, first, step) \
    _Pragma("unroll 1") for (at[axis] = (first); at[axis] < extent[axis]; at[axis] += (step))
#if AB_RANK > 2
    AB_STRIDE(0, plane, planes)
#endif
#if AB_RANK > 1
    AB_STRIDE(AB_RANK - 2, blockIdx.y * blockDim.y + threadIdx.y, gridDim.y * blockDim.y)
#endif
    AB_STRIDE(AB_RANK - 1, (ab_word)blockIdx.x * blockDim.x + threadIdx.x, (ab_word)gridDim.x * blockDim.x)
    if (!ab_item<false>(record, at, {log, 0})) return ab_explain(log, record, position);
}

extern "C" __global__ void __launch_bounds__(256)
ab_single(const __grid_constant__ AbFaultLog log, const __grid_constant__ AbRecord record) {
    ab_run(log, record.words, blockIdx.z, gridDim.z);
}

// Independent launches side by side, one to each plane of the grid.
extern "C" __global__ void __launch_bounds__(256)
ab_merged(const __grid_constant__ AbFaultLog log, const __grid_constant__ AbTable table) {
    ab_run(log, table.records[blockIdx.z].words, 0, 1);
}

// The first node of a graph whose kernels can fault.
extern "C" __global__ void ab_begin(unsigned* base, unsigned first_serial) {
    ab_await_predecessors();
    *base = first_serial;
}
