// Precedes every translated kernel. AB_RANK and AB_RECORD_WORDS are defined before it.

typedef unsigned long long ab_word;

struct AbFault {
    unsigned code;          // zero until there is a fault
    ab_word details[2];
};

// Where faults go. Both arrays are indexed by a launch's serial number.
struct AbFaultLog {
    unsigned* claims;       // device memory
    AbFault* faults;        // mapped host memory
    const unsigned* base;   // added to the serial in a record, so that graph nodes need no patch for it
    ab_word brief;          // the launch is short enough to overlap with its neighbours
};

struct AbTask {
    const AbFaultLog& log;
    unsigned serial;
};

// Reports a launch's first fault. The caller then ends its work-item.
__device__ __noinline__ void ab_report(AbFaultLog log, unsigned serial, unsigned code, ab_word a, ab_word b) {
    serial += *log.base;
    // Claiming in device memory keeps a million failing work-items off the bus.
    if (atomicExch(&log.claims[serial], 1)) return;
    AbFault& fault = log.faults[serial];
    fault.code = code;
    fault.details[0] = a;
    fault.details[1] = b;
    __threadfence_system();
}

template <bool REPORT>
__device__ __forceinline__ bool ab_fault(const AbTask& task, unsigned code, ab_word a, ab_word b) {
    if (REPORT) ab_report(task.log, task.serial, code, a, b);
    return false;
}
