// Combines the totals of all blocks within the launch, in an order that depends on the grid alone.
//
// The first block claims a slot of this module's pool under the address of the launch's result,
// which no other running launch can have. The other blocks find the slot by that address and leave
// their totals there. The first block collects them and gives the slot back, empty again.
//
// Each word in a slot holds 32 bits of a total and a bit that says so. It is therefore valid by
// itself, which spares the fence and the counter that would double the time of a small launch.
//
// GPUs start blocks in the order of their indices. CUDA does not promise that, but CUB's scan relies
// on it too. So the others wait only for a block that is running. That one waits for a slot only
// while every slot belongs to another launch, and it alone waits for later blocks.

constexpr unsigned AB_SLOTS = 32, AB_TOTAL_WORDS = sizeof(AbWords<AbTotals>) / 4;

// Each has a cache line to itself, since every block of a launch reads it.
__device__ struct alignas(128) AbOwner { ab_word key; } ab_slot_owners[AB_SLOTS];
__device__ ab_word ab_slots[AB_SLOTS][AB_TOTAL_WORDS][AB_MOST_BLOCKS];

struct AbReduction {
    ab_word key;
    unsigned block, blocks;

    // The first attempt at a claim is under way while the work-items run.
    AB_FN AbReduction(const ab_word* record)
        : key(record[AB_RESULT_WORD]),
          block((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x),
          blocks(gridDim.x * gridDim.y * gridDim.z) {
        if (blocks > 1 && block == 0 && ab_thread() == 0) claim(first_slot());
    }

    AB_FN unsigned first_slot() const { return key * 0x9e3779b97f4a7c15ull >> 32 & (AB_SLOTS - 1); }
    AB_FN bool claim(unsigned slot) const { return atomicCAS(&ab_slot_owners[slot].key, 0, key) == 0; }
    AB_FN bool owns(unsigned slot) const { return ab_atomic_load(&ab_slot_owners[slot].key) == key; }

    // Waits for the claim, which most likely is only late.
    AB_FN unsigned search() const {
        for (unsigned other = first_slot();;) {
            if (owns(other = (other + 1) % AB_SLOTS)) return other;
            if (owns(first_slot())) return first_slot();
        }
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

    AB_FN void hand_in(const AbTask& task, AbTotals& totals) const {
        const ab_word owner = ab_thread() == 0 ? ab_atomic_load(&ab_slot_owners[first_slot()].key) : 0;
        gather(task, totals);
        if (ab_thread() != 0) return;
        const unsigned slot = owner == key ? first_slot() : search();
        const AbWords<AbTotals> words = ab_words_of(totals);
#pragma unroll
        for (unsigned i = 0; i < AB_TOTAL_WORDS; i++) ab_atomic_store(&ab_slots[slot][i][block], 1ull << 32 | words.at[i]);
    }

    // Swapping in zeros reads a word and empties it at once.
    AB_FN static AbTotals take(unsigned slot, unsigned block) {
        ab_word found[AB_TOTAL_WORDS] = {};
        AbWords<AbTotals> words;
        for (bool complete = false; !complete;) {
#pragma unroll
            for (unsigned i = 0; i < AB_TOTAL_WORDS; i++) found[i] |= atomicExch(&ab_slots[slot][i][block], 0);
            complete = true;
#pragma unroll
            for (unsigned i = 0; i < AB_TOTAL_WORDS; i++) complete &= found[i] != 0, words.at[i] = (u32)found[i];
        }
        return ab_from_bits<AbTotals>(words);
    }

    AB_FN void finish(const AbTask& task, const ab_word* record, AbTotals& totals) const {
        if (block != 0) return hand_in(task, totals);
        unsigned slot = first_slot();
        // The first thread sees its own attempt, so this tells whether that has failed.
        if (blocks > 1 && !__syncthreads_or(owns(slot))) {
            while (ab_thread() == 0 && !claim(slot)) slot = (slot + 1) % AB_SLOTS;
            slot = ab_broadcast(slot, 0);
        }
#pragma unroll 1
        for (unsigned other = 1 + ab_thread(); other < blocks; other += AB_THREADS)
            AbCombineTotals::apply(task, totals, take(slot, other), totals);
        gather(task, totals);
        if (ab_thread() != 0) return;
        ab_store_totals(record, totals);
        if (blocks > 1) ab_atomic_store(&ab_slot_owners[slot].key, 0ull);
    }
};
