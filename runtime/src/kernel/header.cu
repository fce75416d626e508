// Precedes every translated kernel. AB_RANK and AB_RECORD_WORDS are defined before it.

typedef unsigned long long ab_word;

struct AbFault {
    unsigned code;  // zero until there is a fault
    ab_word details[2];
};

// Blocks that have started and finished on one stream, in cache lines of their own.
struct AbCounters {
    alignas(128) unsigned started;
    alignas(128) unsigned finished;
};

// What a launch gets from the runtime.
struct AbLaunch {
    unsigned* claims;      // by serial number, in device memory
    AbFault* faults;       // by serial number, in mapped host memory
    const unsigned* base;  // added to a record's serial, so that graph nodes need no patch for it
    union {
        AbCounters* counters;  // null unless the blocks wait for each other
        ab_word workspace;     // of a reduction with several blocks
    };
    unsigned counted;      // where both counters stand before this launch
    unsigned brief;        // it is short enough to overlap with its neighbours
};

struct AbTask {
    const AbLaunch& launch;
    unsigned serial;
};

// Reports a task's first fault if asked to. The caller then ends its work-item.
template <bool REPORT>
__device__ __forceinline__ bool ab_fault(const AbTask& task, unsigned code, ab_word a, ab_word b) {
    if (!REPORT) return false;
    const unsigned serial = task.serial + *task.launch.base;
    // Claiming in device memory keeps a million failing work-items off the bus.
    if (atomicExch(&task.launch.claims[serial], 1)) return false;
    task.launch.faults[serial] = {code, {a, b}};
    __threadfence_system();
    return false;
}

// Whether any work-item of the task has reported a fault.
__device__ __forceinline__ bool ab_has_failed(const AbTask& task) {
    return *(volatile unsigned*)&task.launch.claims[task.serial + *task.launch.base];
}
