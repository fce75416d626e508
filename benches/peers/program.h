// What the peers share: reading a program that the benchmark exported, checksums, and the reply.
//
// A peer takes jobs as arguments and prints one line of JSON for each. compare/peers.rs writes the files.

#pragma once

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <vector>

// One warm-up and five that count.
constexpr int RUNS = 6;

[[noreturn]] inline void fail(const std::string& why) {
    std::printf("{\"Err\":\"%s\"}\n", why.c_str());
    std::fflush(stdout);
    std::_Exit(1);
}

enum class Action { Tick1, Tick3, Tick4, UpdateEy, UpdateEx, UpdateHz, Wait, HostRead, HostTask };

struct Step {
    Action action;
    unsigned k, work;
    unsigned operands[4];  // buffers, the output first
};

inline unsigned fold(unsigned hash, unsigned word) {
    return hash * 1000003u + word;
}

inline double sum(const float* values, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++) total += values[i];
    return total;
}

// Its buffers all have one shape, and lie one after another.
struct Program {
    unsigned buffers, rows, cols;
    bool sums_last_buffer;
    std::vector<unsigned> initial;
    std::vector<Step> steps;

    explicit Program(const std::string& path) {
        static const std::map<std::string, Action> actions = {
            {"tick1", Action::Tick1},        {"tick3", Action::Tick3},        {"tick4", Action::Tick4},
            {"update_ey", Action::UpdateEy}, {"update_ex", Action::UpdateEx}, {"update_hz", Action::UpdateHz},
            {"wait", Action::Wait},          {"host_read", Action::HostRead}, {"host_task", Action::HostTask},
        };
        std::ifstream file(path);
        if (!(file >> buffers >> rows >> cols >> sums_last_buffer)) fail("cannot read the program");
        initial.resize(buffers * length());
        for (unsigned& word : initial) file >> word;
        std::string name;
        Step step = {};
        for (unsigned count; file >> name >> step.k >> step.work >> count;) {
            if (!actions.count(name)) fail("unknown step " + name);
            step.action = actions.at(name);
            for (unsigned i = 0; i < count; i++) file >> step.operands[i];
            steps.push_back(step);
        }
    }

    size_t length() const { return size_t(rows) * cols; }

    double checksum(const unsigned* words) const {
        if (sums_last_buffer) return sum(reinterpret_cast<const float*>(words + (buffers - 1) * length()), length());
        unsigned hash = 0;
        for (size_t i = 0; i < initial.size(); i++) hash = fold(hash, words[i]);
        return hash;
    }
};

class Stopwatch {
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

public:
    double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); }
};

struct Run {
    double seconds, checksum;
    unsigned reads;  // what the host reads saw, folded
};

template <class RunOnce>
void measure_and_reply(RunOnce run_once) {
    Run runs[RUNS];
    for (Run& run : runs) run = run_once();
    std::printf("{\"Ok\":{\"seconds\":[");
    for (int i = 0; i < RUNS; i++) std::printf("%s%.9f", i ? "," : "", runs[i].seconds);
    std::printf("],\"checksums\":[");
    for (int i = 0; i < RUNS; i++) {
        const double data = std::isfinite(runs[i].checksum) ? runs[i].checksum : -1;
        std::printf("%s{\"data\":%.17g,\"reads\":%u}", i ? "," : "", data, runs[i].reads);
    }
    std::printf("]}}\n");
    std::fflush(stdout);
}
