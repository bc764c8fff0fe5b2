// Named cases that every PE runs together, on a GPU or on the shim.
#pragma once
#include <cuda_runtime.h>
#include <shmemx.h>

#include <map>
#include <string>
#include <vector>

namespace test {

#ifdef ISOMEM_TEST_ON_SHIM
constexpr bool on_shim = true;
#else
constexpr bool on_shim = false;
#endif

// The shim runs the same cases with smaller sizes and fewer rounds.
template <class T>
constexpr T sized(T for_gpu, T for_shim) {
    return on_shim ? for_shim : for_gpu;
}

extern int me, npes;
extern cudaStream_t stream; // not in order with the default stream

inline int next_pe() { return (me + 1) % npes; }
inline int previous_pe() { return (me + npes - 1) % npes; }

// A shared case finds the GPU attached, with the job's settings. The other kind starts with restart().
enum class Session { shared, own };
bool add_case(const char *name, Session session, void (*run)()) noexcept;

using Settings = std::map<std::string, std::string>;
enum class Attach { no, yes };

// Finalizes and starts again, with these settings over the job's.
void restart(const Settings &settings = {}, Attach attach = Attach::yes);

// Finalizes, calls `between`, and starts again without attaching.
void while_finalized(void (*between)());

// The value of a variable, or an empty string.
std::string setting(const char *name);

// By rank: the pretend machine of each of a team's PEs. With SHMEMX_FABRIC=1 their GPUs act as those of one.
std::vector<int> machines_of(shmem_team_t team);
bool spans_machines(shmem_team_t team = SHMEM_TEAM_WORLD);
bool is_local(int pe);

// Every PE's value. It needs no team, so it works after an error too.
std::vector<uint64_t> gather(uint64_t mine);

// Waits for this PE's stream and its puts, and then for every PE.
void settle();

// What the error handler was given. One that a case has not taken by its end fails it.
struct Report {
    int code;
    shmem_team_t team;
    std::string message;
};
std::vector<Report> take_reports();

std::string format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
void fail(const char *file, int line, const std::string &message);
[[noreturn]] void abandon(const char *file, int line, const std::string &message);
[[noreturn]] void skip(const char *reason); // on every PE
void need_pes(int least);

inline bool mentions(const std::string &message, const std::string &text) {
    return message.find(text) != std::string::npos;
}

// The same on every PE for the same arguments.
inline uint64_t scramble(uint64_t a, uint64_t b = 0) {
    uint64_t x = a * 0x9e3779b97f4a7c15U + b + 0x2545f4914f6cdd1dU;
    x = (x ^ x >> 31) * 0xd6e8feb86659fd93U;
    x = (x ^ x >> 29) * 0xd6e8feb86659fd93U;
    return x ^ x >> 32;
}

} // namespace test

#define TEST_CASE_IN(session, group, name)                                                                             \
    static void group##_##name();                                                                                      \
    [[maybe_unused]] static const bool group##_##name##_added =                                                        \
        test::add_case(#group "/" #name, test::Session::session, group##_##name);                                      \
    static void group##_##name()
#define TEST_CASE(group, name) TEST_CASE_IN(shared, group, name)
#define RESTARTING_CASE(group, name) TEST_CASE_IN(own, group, name)

// A failed EXPECT lets the case go on, so that the PEs stay in step. The others end it.
#define EXPECT(condition, ...) ((condition) ? (void)0 : test::fail(__FILE__, __LINE__, test::format(__VA_ARGS__)))
#define REQUIRE(condition, ...) ((condition) ? (void)0 : test::abandon(__FILE__, __LINE__, test::format(__VA_ARGS__)))
#define CUDA_OK(call)                                                                                                  \
    do {                                                                                                               \
        const cudaError_t cuda_result = (call);                                                                        \
        REQUIRE(cuda_result == cudaSuccess, "%s: %s", #call, cudaGetErrorName(cuda_result));                           \
    } while (false)
#define SHMEMX_OK(call) REQUIRE((call) == SHMEMX_SUCCESS, "%s: %s", #call, shmemx_last_error())
