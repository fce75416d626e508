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

// Runs a work-item that has faulted once more, to say why. Checks that need not keep their operands
// fold into a few predicates, which nearly halves the instructions of a stencil.
__device__ __noinline__ void ab_explain(const AbLaunch& launch, const ab_word* record, AbPosition position) {
    ab_item<true>(record, position.at, {launch, (unsigned)record[0] & 0xffffff});
}

// Runs one block's share of a task. Every axis strides by the grid, so any grid covers any extent.
__device__ __forceinline__ void ab_run(const AbLaunch& launch, const ab_word* record, uint3 block, unsigned planes) {
    const ab_word* extent = record + 2;
    AbPosition position;
    ab_word (&at)[AB_RANK] = position.at;
#define AB_STRIDE(axis, first, step) \
    _Pragma("unroll 1") for (at[axis] = (first); at[axis] < extent[axis]; at[axis] += (step))
#if AB_RANK > 2
    AB_STRIDE(0, block.z, planes)
#endif
#if AB_RANK > 1
    AB_STRIDE(AB_RANK - 2, block.y * blockDim.y + threadIdx.y, gridDim.y * blockDim.y)
#endif
    AB_STRIDE(AB_RANK - 1, (ab_word)block.x * blockDim.x + threadIdx.x, (ab_word)gridDim.x * blockDim.x)
    if (!ab_item<false>(record, at, {launch, 0})) return ab_explain(launch, record, position);
}

extern "C" __global__ void __launch_bounds__(256)
ab_single(const __grid_constant__ AbLaunch launch, const __grid_constant__ AbRecord record) {
    if (launch.brief) {
        // An extent is never zero, but asking fetches each cache line of the record before the wait.
        ab_word any = record.words[AB_RECORD_WORDS - 1];
        for (int word = 2; word < AB_RECORD_WORDS && word < 64; word += 8) any |= record.words[word];
        if (any) ab_await_predecessors();
    }
    ab_run(launch, record.words, blockIdx, gridDim.z);
}

#ifdef __CUDA_ARCH__

// Many tasks, one to each plane of the grid. With counters, each first waits for as many of the
// tasks before it as its record says.
extern "C" __global__ void __launch_bounds__(256)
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

#if AB_TABLE_RECORDS > 1
// A task with the small copies around it, which then tells the host that all is done. There is an
// upload only if there is just one block.
extern "C" __global__ void __launch_bounds__(256)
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
