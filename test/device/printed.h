// For cases that check a warning.
#pragma once
#include "harness.h"

#include <functional>
#include <sys/mman.h>
#include <unistd.h>

namespace test {

// What this PE writes to its standard error meanwhile.
inline std::string printed_by(const std::function<void()> &action) {
    const int file = memfd_create("printed", MFD_CLOEXEC), kept = dup(STDERR_FILENO);
    REQUIRE(file >= 0 && kept >= 0 && dup2(file, STDERR_FILENO) >= 0, "cannot redirect");
    try {
        action();
    } catch (...) {
        (void)dup2(kept, STDERR_FILENO);
        throw;
    }
    std::string text(static_cast<size_t>(lseek(file, 0, SEEK_END)), '\0');
    REQUIRE(pread(file, text.data(), text.size(), 0) >= 0 && dup2(kept, STDERR_FILENO) >= 0 && close(kept) == 0 &&
                close(file) == 0,
            "cannot restore");
    return text;
}

} // namespace test
