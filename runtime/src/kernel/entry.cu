// Follows every translated kernel: the entry points that map threads to work-items.

struct AbRecord {
    ab_word words[AB_RECORD_WORDS];
};

struct AbTable {
    AbRecord records[AB_TABLE_RECORDS];
};

struct AbPosition {
    ab_word at[AB_RANK];
};

// A brief kernel may be started early. It waits here until those before it have finished, and lets
// the next one start early in turn.
__device__ __forceinline__ void ab_await_predecessors() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ AbTask ab_task(const AbLaunch& launch, const ab_word* record) {
    return {launch, (unsigned)record[0] & 0xffffff};
}

#if !AB_REPORTS_DIRECTLY
// Runs a work-item that has faulted once more, to say why. Checks that need not keep their operands
// fold into a few predicates, which nearly halves the instructions of a stencil.
__device__ __noinline__ void ab_explain(const AbLaunch& launch, const ab_word* record, AbPosition position) {
    AbTotals unused{};
    ab_item<true>(record, position.at, ab_task(launch, record), unused);
}
#endif

// Prefetches for the thread's next work-item along the innermost axis on which it has several.
__device__ __forceinline__ void ab_look_ahead(const ab_word* record, const ab_word (&at)[AB_RANK]) {
    const ab_word* extent = record + 2;
    const ab_word columns = (ab_word)gridDim.x * blockDim.x;
    const bool is_along_row = AB_RANK == 1 || columns < extent[AB_RANK - 1];
    ab_word next[AB_RANK];
    bool exists = true;
#pragma unroll
    for (int axis = 0; axis < AB_RANK; axis++) {
        next[axis] = at[axis];
        if (axis == AB_RANK - 1 && is_along_row) next[axis] += columns;
        if (axis == AB_RANK - 2 && !is_along_row) next[axis] += gridDim.y * blockDim.y;
        exists &= next[axis] < extent[axis];
    }
    if (exists) ab_prefetch(record, next);
}

// Runs one block's share of a task. Every axis strides by the grid, so any grid covers any extent.
__device__ __forceinline__ void
ab_run_items(const AbLaunch& launch, const ab_word* record, uint3 block, unsigned planes, AbTotals& totals) {
    const ab_word* extent = record + 2;
    AbPosition position;
    ab_word (&at)[AB_RANK] = position.at;
#ifdef AB_GROUP
    // A position is that of a whole work-group.
    const ab_word size[3] = AB_GROUP;
    const uint3 thread{0, 0, 0}, threads{1, 1, 1};
#else
    const ab_word size[3] = {1, 1, 1};
    const uint3 thread = threadIdx, threads{blockDim.x, blockDim.y, 1};
#endif
#define AB_STRIDE(axis, first, step) \
    _Pragma("unroll 1") for (at[axis] = (first); at[axis] * size[axis] < extent[axis]; at[axis] += (step))
#if AB_RANK > 2
    AB_STRIDE(0, block.z, planes)
#endif
#if AB_RANK > 1
    AB_STRIDE(AB_RANK - 2, block.y * threads.y + thread.y, gridDim.y * threads.y)
#endif
    AB_STRIDE(AB_RANK - 1, (ab_word)block.x * threads.x + thread.x, (ab_word)gridDim.x * threads.x) {
        // A brief launch finds its data in the cache.
        if (!launch.brief) ab_look_ahead(record, at);
#if AB_REPORTS_DIRECTLY
        if (!ab_item<true>(record, at, ab_task(launch, record), totals)) return;
#else
        if (!ab_item<false>(record, at, {launch, 0}, totals)) return ab_explain(launch, record, position);
#endif
    }
}

// Threads that have faulted take part in a reduction too, since others wait for them.
__device__ __forceinline__ void ab_run(const AbLaunch& launch, const ab_word* record, uint3 block, unsigned planes) {
#ifdef AB_RESULT_WORD
    AbTotals totals = ab_identities();
    // Only a reduction is launched with an empty range, which may have any number of empty rows.
    bool is_empty = false;
#pragma unroll
    for (int axis = 1; axis < AB_RANK; axis++) is_empty |= record[2 + axis] == 0;
    if (!is_empty) ab_run_items(launch, record, block, planes, totals);
    AbReduction::finish(ab_task(launch, record), record, totals);
#else
    AbTotals none;
    ab_run_items(launch, record, block, planes, none);
#endif
}

extern "C" __global__ void __launch_bounds__(AB_THREADS)
ab_single(const __grid_constant__ AbLaunch launch, const __grid_constant__ AbRecord record) {
    if (launch.brief) {
        // An extent is never zero, but asking fetches each cache line of the record before the wait.
        ab_word any = record.words[AB_RECORD_WORDS - 1];
        for (int word = 2; word < AB_RECORD_WORDS && word < 64; word += 8) any |= record.words[word];
#ifdef AB_RESULT_WORD
        // A reduction's extent may be zero, but its result has an address.
        any |= record.words[AB_RESULT_WORD] | launch.workspace;
#endif
        if (any) ab_await_predecessors();
    }
    ab_run(launch, record.words, blockIdx, gridDim.z);
}

#ifdef __CUDA_ARCH__

#if AB_TABLE_RECORDS > 1
// Many tasks, one to each plane of the grid. With counters, each first waits for as many of the
// tasks before it as its record says.
extern "C" __global__ void __launch_bounds__(AB_THREADS)
ab_merged(const __grid_constant__ AbLaunch launch, const __grid_constant__ AbTable table) {
    __shared__ unsigned ticket;
    ab_await_predecessors();
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;
    const unsigned blocks_per_task = gridDim.x * gridDim.y;
    uint3 block = blockIdx;
    if (launch.counters) {
        // Blocks take their places in the order that they start, so each waits only for blocks
        // that are running already, however few the device has room for.
        if (leads) {
            ticket = atomicAdd(&launch.counters->started, 1) - launch.counted;
            const unsigned after = ((unsigned)table.records[ticket / blocks_per_task].words[0] >> 24) * blocks_per_task;
            while (*(volatile unsigned*)&launch.counters->finished - launch.counted < after) {}
            __threadfence();
        }
        __syncthreads();
        block = {ticket % gridDim.x, ticket / gridDim.x % gridDim.y, ticket / blocks_per_task};
    }
    ab_run(launch, table.records[block.z].words, {block.x, block.y, 0}, 1);
    if (launch.counters) {
        __syncthreads();
        if (leads) {
            __threadfence();
            atomicAdd(&launch.counters->finished, 1);
        }
    }
}
#endif

struct AbCopy {
    char* to;
    const char* from;
    ab_word bytes;
};

struct AbRoundTrip {
    AbCopy upload, download;
    volatile ab_word* flag;
    ab_word value;
};

template <class Word> __device__ __forceinline__ void ab_copy_words(const AbCopy& copy) {
    for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x; i < copy.bytes / sizeof(Word); i += blockDim.x * blockDim.y)
        ((Word*)copy.to)[i] = ((const Word*)copy.from)[i];
}

__device__ __noinline__ void ab_copy(const AbCopy& copy) {
    const ab_word alignment = (ab_word)copy.to | (ab_word)copy.from | copy.bytes;
    if (alignment % 16 == 0) ab_copy_words<uint4>(copy);
    else if (alignment % 4 == 0) ab_copy_words<unsigned>(copy);
    else ab_copy_words<char>(copy);
}

#if AB_TABLE_RECORDS > 1 && !defined(AB_GROUP)
// A task with the small copies around it, which then tells the host that all is done. There is an
// upload only if there is just one block.
extern "C" __global__ void __launch_bounds__(AB_THREADS)
ab_round_trip(const __grid_constant__ AbLaunch launch, const __grid_constant__ AbRecord record,
              const __grid_constant__ AbRoundTrip trip) {
    ab_await_predecessors();
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;
    if (trip.upload.bytes) ab_copy(trip.upload);
    __syncthreads();
    ab_run(launch, record.words, blockIdx, gridDim.z);
    __syncthreads();
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    if (blocks > 1) {
        bool is_last = false;
        if (leads) {
            __threadfence();
            atomicAdd(&launch.counters->started, 1);
            is_last = atomicAdd(&launch.counters->finished, 1) - launch.counted == blocks - 1;
            __threadfence();
        }
        if (!__syncthreads_or(is_last)) return;
    }
    if (trip.download.bytes) ab_copy(trip.download);
    __syncthreads();
    if (leads) {
        // Only a download has anything for the host to read, and the wider fence takes 0.6 µs.
        if (trip.download.bytes) __threadfence_system();
        else __threadfence();
        *trip.flag = trip.value;
    }
}
#endif

// The first node of a graph whose kernels can fault.
extern "C" __global__ void ab_begin(unsigned* base, unsigned first_serial) {
    ab_await_predecessors();
    *base = first_serial;
}

#endif
