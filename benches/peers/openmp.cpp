// The OpenMP peer: runs exported programs as tasks with `depend` clauses.
//
// Usage: openmp FILE...

#include "program.h"
#include "ticks.h"

// The loop without rounds stands apart so that it is vectorised.
template <class Blend>
static inline void tick(unsigned* o, size_t length, unsigned work, Blend blend) {
    if (work == 0) {
#pragma omp simd
        for (size_t i = 0; i < length; i++) o[i] = blend(i);
    } else {
        for (size_t i = 0; i < length; i++) o[i] = mix(blend(i), work);
    }
}

static void submit(const Step& step, unsigned* words, size_t length) {
    const unsigned k = step.k, work = step.work;
    const auto operand = [&](int index) { return words + step.operands[index] * length; };
    unsigned *o = operand(0), *a = operand(1), *b = operand(2), *c = operand(3);
    switch (step.action) {
    case Action::Tick1:
#pragma omp task depend(inout : o[0])
        tick(o, length, work, [=](size_t i) { return blend1(k, o[i]); });
        break;
    case Action::Tick3:
#pragma omp task depend(inout : o[0]) depend(in : a[0], b[0])
        tick(o, length, work, [=](size_t i) { return blend3(k, o[i], a[i], b[i]); });
        break;
    case Action::Tick4:
#pragma omp task depend(out : o[0]) depend(in : a[0], b[0], c[0])
        tick(o, length, work, [=](size_t i) { return blend3(k, a[i], b[i], c[i]); });
        break;
    case Action::Wait: {
#pragma omp taskwait
        break;
    }
    default:
        fail("the OpenMP peer runs only ticks and waits");
    }
}

static Run run(const Program& program) {
    std::vector<unsigned> words = program.initial;
    double seconds = 0;
#pragma omp parallel
#pragma omp single
    {
        const Stopwatch watch;
        for (const Step& step : program.steps) submit(step, words.data(), program.length());
        seconds = watch.seconds();
    }
    return {seconds, program.checksum(words.data()), 0};
}

int main(int argc, char** argv) {
    for (int job = 1; job < argc; job++) {
        const Program program(argv[job]);
        measure_and_reply([&] { return run(program); });
    }
}
