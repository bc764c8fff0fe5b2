// The public put, get, signal and wait, taken apart: with a team's ranks in place of PEs, and with no checks.
//
//   shmem_ptr         shmemx_peer
//   a put, a get      shmemx_copy<shmemx_to_peer_t>, shmemx_copy<shmemx_from_peer_t>
//   p, a signal       shmemx_store_relaxed; before a signal, shmemx_fence_release
//   g, a wait         shmemx_load_relaxed; shmemx_load_acquire until shmemx_keep_waiting says no
#ifndef ISOMEM_DEVICE_PROTOCOL_ACCESS_CUH
#define ISOMEM_DEVICE_PROTOCOL_ACCESS_CUH

#include "../base/copy.cuh"
#include "../base/group.cuh"
#include "../base/peer.cuh"

#define SHMEMX_MAX_RANKS ISOMEM_MAX_GPU_PES
constexpr int SHMEMX_WARP = ISOMEM_WARP;

// Programs may read rank, size, packet_row, bulk, bulk_bytes and in_host_memory.
typedef isomem_team_view shmemx_team_view_t;

// Sixteen bytes of any kind, and of elements of type T: value.at[0] to value.at[value.count - 1].
typedef isomem_vector shmemx_b128_t;
template <class T>
using shmemx_vector_t = isomem_lanes<T>;

template <class To, class From>
ISOMEM_DEVICE To shmemx_bit_cast(From from) {
    return isomem_bit_cast<To>(from);
}

// `first ? a : b`, which the compiler would carry out in memory.
ISOMEM_DEVICE shmemx_b128_t shmemx_select(bool first, shmemx_b128_t a, shmemx_b128_t b) {
    return isomem_select(first, a, b);
}

// Calls function(d) for each d below Count.
template <int Count, class Function>
ISOMEM_DEVICE void shmemx_unrolled(Function function) {
    ISOMEM_UNROLL
    for (int d = 0; d < Count; d++)
        function(d);
}

// store(i, load(i)) for each i below `end`, from `begin` in steps of `stride`. Depth loads come before the first of
// their stores, so they are in flight together.
template <int Depth, class Index, class Load, class Store>
ISOMEM_DEVICE void shmemx_move_vectors(Index begin, Index end, uint32_t stride, Load load, Store store) {
    ISOMEM_NO_UNROLL
    for (Index i = begin; i < end; i += Depth * stride) {
        shmemx_b128_t values[Depth] = {};
        ISOMEM_UNROLL
        for (uint32_t d = 0; d < Depth; d++)
            if (i + d * stride < end)
                values[d] = load(i + d * stride);
        ISOMEM_UNROLL
        for (uint32_t d = 0; d < Depth; d++)
            if (i + d * stride < end)
                store(i + d * stride, values[d]);
    }
}

// Groups of threads, each with rank(), size(), sync() and any(). A part is {its index below 15, its threads}.
typedef isomem_block_group shmemx_block_t;
typedef isomem_part_group shmemx_part_t;

// A whole warp.
struct shmemx_warp_t {
    ISOMEM_DEVICE int rank() const { return isomem_warp_group().rank(); }
    ISOMEM_DEVICE int size() const { return SHMEMX_WARP; }
    ISOMEM_DEVICE void sync() const { isomem_sync_warp(~0u); }
    ISOMEM_DEVICE bool any(bool mine) const { return isomem_sync_warp_any(~0u, mine); }
    // To skip work that no lane needs. Always true where a vote would cost registers.
    ISOMEM_DEVICE bool perhaps_any(bool mine) const { return ISOMEM_AVOIDS_CALLS || any(mine); }
    ISOMEM_DEVICE uint32_t from_lane(uint32_t value, int lane) const { return isomem_from_lane(value, lane); }
};

// The threads that wait together for something from each peer: a warp, or the block where a warp's vote is a call.
struct isomem_voters {
    ISOMEM_DEVICE int size() const { return ISOMEM_AVOIDS_CALLS ? shmemx_block_t().size() : SHMEMX_WARP; }
    ISOMEM_DEVICE bool any(bool mine) const {
        return ISOMEM_AVOIDS_CALLS ? shmemx_block_t().any(mine) : shmemx_warp_t().any(mine);
    }
};

// `mine` is symmetric, or in the team's scratch.
template <class T>
ISOMEM_DEVICE T *shmemx_peer(const shmemx_team_view_t &team, T *mine, int rank) {
    return isomem_peer(team, mine, rank);
}

// For memory that no other thread touches meanwhile.
ISOMEM_DEVICE shmemx_b128_t shmemx_load(const shmemx_b128_t *from) { return isomem_load_weak(from); }
ISOMEM_DEVICE void shmemx_store(shmemx_b128_t *to, shmemx_b128_t value) { isomem_store_weak(to, value); }

// At system scope. T is an unsigned integer or a shmemx_b128_t, whose halves may arrive apart.
template <class T>
ISOMEM_DEVICE T shmemx_load_relaxed(const T *from) {
    return isomem_load_relaxed_sys(from);
}

template <class T>
ISOMEM_DEVICE T shmemx_load_acquire(const T *from) {
    return isomem_load_acquire_sys(from);
}

template <class T>
ISOMEM_DEVICE void shmemx_store_relaxed(T *to, decltype(T()) value) {
    isomem_store_relaxed_sys(to, value);
}

// It covers the accesses of the threads that this one has synchronised with, too.
ISOMEM_DEVICE void shmemx_fence_release() { isomem_fence_release_sys(); }

typedef isomem_to_peer shmemx_to_peer_t;
typedef isomem_from_peer shmemx_from_peer_t;

// By every thread of a group, for any alignment. It does not synchronise them.
template <class Way, class Group>
ISOMEM_DEVICE void shmemx_copy(Group group, void *to, const void *from, size_t bytes) {
    isomem_copy<Way>(group, to, from, bytes);
}

// From an address of the team's memory to its multicast address; 0 if it has none.
ISOMEM_DEVICE int64_t shmemx_multicast_distance(const shmemx_team_view_t &team) { return team.counters->multicast; }

// The sum of every PE's copy, in the switch's own order.
template <shmemx_dtype_t Dtype>
ISOMEM_DEVICE shmemx_b128_t shmemx_multicast_sum(const shmemx_b128_t *from) {
    static_assert(Dtype == SHMEMX_BFLOAT16 || Dtype == SHMEMX_FLOAT16 || Dtype == SHMEMX_FLOAT32, "no other is summed");
    return Dtype == SHMEMX_BFLOAT16  ? isomem_multicast_sum_bf16(from)
           : Dtype == SHMEMX_FLOAT16 ? isomem_multicast_sum_f16(from)
                                     : isomem_multicast_sum_f32(from);
}

ISOMEM_DEVICE void shmemx_multicast_store(shmemx_b128_t *to, shmemx_b128_t value) { isomem_multicast_store(to, value); }

// Orders accesses to one location made through its multicast address and through its ordinary one.
ISOMEM_DEVICE void shmemx_fence_alias() { isomem_fence_alias(); }

#endif
