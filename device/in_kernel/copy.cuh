// A warp's copy in a program's kernel: shmemx_copy_tile for a tile that takes few registers.
#ifndef ISOMEM_DEVICE_IN_KERNEL_COPY_CUH
#define ISOMEM_DEVICE_IN_KERNEL_COPY_CUH

#include "../base/light_copy.cuh"
#include "../protocol/tiles.cuh"
#include "registers.cuh"

constexpr uint32_t ISOMEM_LIGHT_TILE = 2 * ISOMEM_LIGHT_DEPTH * 16 * SHMEMX_WARP;

// At most ISOMEM_LIGHT_TILE bytes, to every address that each_target(function) names, which are aligned like `to`.
template <class Targets>
ISOMEM_DEVICE void isomem_copy_light_tile(const char *to, const char *from, uint32_t bytes, Targets each_target) {
    const auto lane = [] { return isomem_thread_index() % SHMEMX_WARP; };
    if (__builtin_expect(((uintptr_t)to | (uintptr_t)from | bytes) % 16, 0))
        return each_target([&](char *target) {
            isomem_copy_by_runs<isomem_to_peer, SHMEMX_WARP>((int)lane(), SHMEMX_WARP, target, from, bytes);
        });
    constexpr int depth = ISOMEM_LIGHT_DEPTH, apart = 16 * SHMEMX_WARP;
    ISOMEM_NO_UNROLL
    for (uint32_t at = 16 * lane(); at < bytes; at += depth * apart) {
        const uint32_t left = isomem_opaque(bytes - at);
        const shmemx_b128_t *source = isomem_opaque((const shmemx_b128_t *)(from + at));
        shmemx_b128_t held[depth] = {};
        shmemx_unrolled<depth>([&](uint32_t d) {
            if (d * apart < left)
                held[d] = shmemx_load(source + d * SHMEMX_WARP);
        });
        each_target([&](char *target) {
            shmemx_b128_t *place = isomem_opaque((shmemx_b128_t *)(target + at));
            shmemx_unrolled<depth>([&](uint32_t d) {
                if (d * apart < left)
                    shmemx_store(place + d * SHMEMX_WARP, held[d]);
            });
        });
    }
}

ISOMEM_DEVICE void isomem_copy_light_tile(char *to, const char *from, uint32_t bytes) {
    isomem_copy_light_tile(to, from, bytes, [&](auto copy_to) { copy_to(to); });
}

#endif
