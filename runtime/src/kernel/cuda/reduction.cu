// Combines the totals of all blocks within the launch, in an order that depends on the grid alone.
//
// Each block but the first leaves its total in the launch's workspace and ends. The first collects
// them, which leaves the workspace empty again. It alone ever waits, so the blocks may start in any
// order.
//
// Each word of the workspace holds 32 bits of a total and a bit that says so. It is therefore valid
// by itself, which spares the fence and the counter that would double the time of a small launch.

constexpr unsigned AB_TOTAL_WORDS = sizeof(AbWords<AbTotals>) / 4;
static_assert(AB_MOST_BLOCKS == 1 || AB_TOTAL_WORDS * AB_MOST_BLOCKS * sizeof(ab_word) <= AB_WORKSPACE_BYTES);

struct AbReduction {
    AB_FN static ab_word* word(const AbTask& task, unsigned index, unsigned block) {
        return ab_global<ab_word>(task.launch.workspace) + index * AB_MOST_BLOCKS + block;
    }

    // Leaves the block's total with its first thread. A block gets here once.
    AB_FN static void gather(const AbTask& task, AbTotals& totals) {
        if constexpr (AB_THREADS % AB_LANES != 0) {
            ab_collect<AbCombineTotals, AB_TOTAL, true>(task, totals, totals, totals);
        } else {
#pragma unroll
            for (unsigned distance = 1; distance < AB_LANES; distance *= 2)
                AbCombineTotals::apply(task, totals, ab_shuffle(totals, ab_thread() ^ distance), totals);
            __shared__ AbLocal<AbTotals*, AB_WARPS> of_warp;
            if (ab_thread() % AB_LANES == 0) of_warp.start()[ab_thread() / AB_LANES] = totals;
            __syncthreads();
            if (ab_thread() != 0) return;
#pragma unroll
            for (unsigned warp = 1; warp < AB_WARPS; warp++)
                AbCombineTotals::apply(task, totals, of_warp.start()[warp], totals);
        }
    }

    AB_FN static void hand_in(const AbTask& task, unsigned block, AbTotals& totals) {
        gather(task, totals);
        if (ab_thread() != 0) return;
        const AbWords<AbTotals> words = ab_words_of(totals);
#pragma unroll
        for (unsigned i = 0; i < AB_TOTAL_WORDS; i++) ab_atomic_store(word(task, i, block), 1ull << 32 | words.at[i]);
    }

    // Swapping in zeros reads a word and empties it at once.
    AB_FN static AbTotals take(const AbTask& task, unsigned block) {
        ab_word found[AB_TOTAL_WORDS] = {};
        AbWords<AbTotals> words;
        for (bool complete = false; !complete;) {
#pragma unroll
            for (unsigned i = 0; i < AB_TOTAL_WORDS; i++) found[i] |= atomicExch(word(task, i, block), 0);
            complete = true;
#pragma unroll
            for (unsigned i = 0; i < AB_TOTAL_WORDS; i++) complete &= found[i] != 0, words.at[i] = (u32)found[i];
        }
        return ab_from_bits<AbTotals>(words);
    }

    AB_FN static void finish(const AbTask& task, const ab_word* record, AbTotals& totals) {
        const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        if (block != 0) return hand_in(task, block, totals);
        const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
#pragma unroll 1
        for (unsigned other = 1 + ab_thread(); other < blocks; other += AB_THREADS)
            AbCombineTotals::apply(task, totals, take(task, other), totals);
        gather(task, totals);
        if (ab_thread() == 0) ab_store_totals(record, totals);
    }
};
