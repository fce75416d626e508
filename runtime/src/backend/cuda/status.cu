// Follows header.cu: passes a native command's status on as a fault, and clears it for the next.
extern "C" __global__ void ab_report(const __grid_constant__ AbLaunch launch, unsigned serial, int* status) {
    if (const int code = *status) {
        *status = 0;
        ab_fault<true>({launch, serial}, ~0u, (unsigned)code, 0);
    }
}

// Stands in for the one of entry.cu in a graph whose only faults are these.
extern "C" __global__ void ab_begin(unsigned* base, unsigned first_serial) {
    *base = first_serial;
}
