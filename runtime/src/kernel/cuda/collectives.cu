// What the AB_THREADS threads of a block do together. All of them must make each call.

constexpr unsigned AB_LANES = 32, AB_WARPS = (AB_THREADS + AB_LANES - 1) / AB_LANES;

AB_FN unsigned ab_thread() {
#ifdef AB_GROUP
    const unsigned thread = threadIdx.x;
#else
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
#endif
    __builtin_assume(thread < AB_THREADS);
    return thread;
}

// The same, read anew for each group. Otherwise the compiler computes every index that follows from
// it ahead of the loop over groups, and spends up to a hundred registers on keeping them.
AB_FN unsigned ab_item_index() {
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    __builtin_assume(thread < AB_THREADS);
    return thread;
}

// The threads in this one's warp, which are fewer in the last warp of an odd block.
AB_FN unsigned ab_lanes() {
    const bool is_full = AB_THREADS % AB_LANES == 0 || ab_thread() / AB_LANES < AB_WARPS - 1;
    return is_full ? AB_LANES : AB_THREADS % AB_LANES;
}

AB_FN unsigned ab_lane_mask() { return ~0u >> (AB_LANES - ab_lanes()); }

template <class Pointer, u64 LEN> struct AbLocal;
template <class T, u64 LEN> struct AbLocal<T*, LEN> {
    alignas(T) u8 bytes[sizeof(T) * (LEN ? LEN : 1)];
    AB_FN T* start() { return (T*)bytes; }
};

template <u64 LEN, class T> AB_FN void ab_zero(T* local) {
    for (unsigned i = ab_thread(); i < LEN; i += AB_THREADS) local[i] = T{};
}

// `ab_load` reads through other types, and the compiler must not take those to be elsewhere.
template <class T> AB_FN void ab_write(T* local, T value) {
    asm volatile("" ::: "memory");
    *local = value;
    asm volatile("" ::: "memory");
}

// A value as the 32-bit words that go between lanes or blocks.
template <class T> using AbWords = AbArray<u32, (sizeof(T) + 3) / 4>;

template <class T> AB_FN AbWords<T> ab_words_of(T value) {
    AbWords<T> words{};
    memcpy(&words, &value, sizeof value);
    return words;
}

template <class T> AB_FN T ab_shuffle(T value, unsigned lane) {
    AbWords<T> words = ab_words_of(value);
#pragma unroll
    for (unsigned i = 0; i < sizeof words / 4; i++) words.at[i] = __shfl_sync(ab_lane_mask(), words.at[i], lane);
    return ab_from_bits<T>(words);
}

template <class T> AB_FN T ab_broadcast(T value, unsigned thread) {
    __shared__ AbLocal<T*, 1> slot;
    __syncthreads();
    if (ab_thread() == thread) *slot.start() = value;
    __syncthreads();
    return *slot.start();
}

enum AbCollective { AB_TOTAL, AB_INCLUSIVE, AB_EXCLUSIVE };

// A reduction or scan of the block, or of each warp. Returns false if the operator has faulted.
template <class Operator, AbCollective KIND, bool WHOLE_BLOCK, class T>
AB_FN bool ab_collect(const AbTask& task, T value, T identity, T& result) {
    const unsigned lane = ab_thread() % AB_LANES, warp = ab_thread() / AB_LANES;
    bool ok = true;
#pragma unroll
    for (unsigned distance = 1; distance < AB_LANES; distance *= 2) {
        const T before = ab_shuffle(value, lane - distance);
        if (lane >= distance) ok &= Operator::apply(task, before, value, value);
    }
    ab_assign(result, KIND == AB_EXCLUSIVE ? ab_shuffle(value, lane - 1) : value);
    if (KIND == AB_EXCLUSIVE && lane == 0) ab_assign(result, identity);
    if constexpr (WHOLE_BLOCK && AB_WARPS > 1) {
        __shared__ AbLocal<T*, AB_WARPS> memory;
        T* const totals = memory.start();
        __syncthreads();
        if (lane == ab_lanes() - 1) totals[warp] = value;
        __syncthreads();
        T before = totals[0];
#pragma unroll
        for (unsigned other = 1; other < AB_WARPS; other++)
            if (KIND == AB_TOTAL || other < warp) ok &= Operator::apply(task, before, totals[other], before);
        if (KIND == AB_TOTAL) ab_assign(result, before);
        else if (warp) ok &= Operator::apply(task, before, result, result);
    } else if (KIND == AB_TOTAL) {
        ab_assign(result, ab_shuffle(value, ab_lanes() - 1));
    }
    return ok;
}
