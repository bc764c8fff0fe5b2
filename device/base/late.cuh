#ifndef ISOMEM_DEVICE_BASE_LATE_CUH
#define ISOMEM_DEVICE_BASE_LATE_CUH

#include "../ptx/instructions.cuh"
#include "register_budget.h"

// The same value. Where registers are short, nothing that comes of it is worked out ahead of the caller's loops.
template <class T>
ISOMEM_DEVICE T isomem_late(T value) {
    return ISOMEM_SHORT_OF_REGISTERS ? isomem_opaque(isomem_unforeseen(value)) : value;
}

#endif
