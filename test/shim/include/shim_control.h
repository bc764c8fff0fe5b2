// Lets a test steer and inspect the fake driver while it runs.
#pragma once
#include <shmem/base.h>

namespace shim {

// Makes the k-th call from now (1 is the next) of a driver function fail; k = 0 withdraws that. No _v2 in the name.
ISOMEM_EXPORT void fail_call(const char *name, long k);

// How often this process has called a driver function.
ISOMEM_EXPORT long call_count(const char *name);

// How many of its calls of cuLaunchKernelEx asked for the remote memory synchronisation domain.
ISOMEM_EXPORT long launches_in_remote_domain();

// Mappings, reservations, handles, streams and modules that have not been released.
ISOMEM_EXPORT long live_objects();

// Says, as a kernel is launched or captured, how many milliseconds it counts for between the driver's events.
// Null restores 1, and a tenth for each block.
using KernelTime = double (*)(const char *name, unsigned blocks, unsigned threads);
ISOMEM_EXPORT void set_kernel_time(KernelTime time);

} // namespace shim
