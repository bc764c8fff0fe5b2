// Allreduce in the NVSwitch, through multicast addresses. Sums of fp16, bf16 and fp32, in the switch's own order.
// Both run after the PEs have met. A `window` is the distance from an address to its multicast alias.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_NVLS_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_NVLS_CUH

#include <shmemx_protocol.cuh>

ISOMEM_DEVICE shmemx_b128_t *isomem_multicast_alias(const void *address, int64_t window) {
    return (shmemx_b128_t *)((uintptr_t)address + window); // NOLINT(performance-no-int-to-ptr): another mapping
}

// The vectors that one thread handles.
struct isomem_strided_range {
    uint64_t begin, end;
    uint32_t stride;

    template <int Depth, class Load, class Store>
    ISOMEM_DEVICE void move(Load load, Store store) const {
        shmemx_move_vectors<Depth>(begin, end, stride, load, store);
    }
};

// emit(i, the sum of every PE's from[i]). Each type has a loop of its own: a branch on the type at each load makes the
// thread wait for one load before it issues the next.
template <class Emit>
ISOMEM_DEVICE void isomem_multicast_sums(int dtype, const shmemx_b128_t *from, isomem_strided_range range, Emit emit) {
    constexpr int depth = 4;
    if (dtype == SHMEMX_BFLOAT16)
        range.move<depth>([&](uint64_t i) { return shmemx_multicast_sum<SHMEMX_BFLOAT16>(from + i); }, emit);
    else if (dtype == SHMEMX_FLOAT16)
        range.move<depth>([&](uint64_t i) { return shmemx_multicast_sum<SHMEMX_FLOAT16>(from + i); }, emit);
    else
        range.move<depth>([&](uint64_t i) { return shmemx_multicast_sum<SHMEMX_FLOAT32>(from + i); }, emit);
}

// PTX orders two accesses to the same memory through different addresses if there is an alias fence anywhere along the
// chain of synchronisation from one to the other. It costs as much as a fence of system scope, so one thread makes it,
// between two barriers of its group. The caller supplies the second.
template <class Group>
ISOMEM_DEVICE void isomem_fence_aliases_of(Group group) {
    group.sync();
    if (group.rank() == 0)
        shmemx_fence_alias();
}

// A step between accesses to the same memory through its two addresses.
template <class Group>
ISOMEM_DEVICE bool isomem_step_across_aliases(shmemx_collective_t &call, shmemx_channel_t<Group> &channel) {
    isomem_fence_aliases_of(channel.group);
    return channel.step(call); // which starts with a barrier
}

// Zero-copy, on whole aligned vectors. `dest` and `src` are multicast addresses.
template <class Group>
ISOMEM_DEVICE void isomem_allreduce_nvls_direct(shmemx_collective_t &call, shmemx_channel_t<Group> channel, int dtype,
                                                shmemx_b128_t *dest, const shmemx_b128_t *src, uint64_t vectors,
                                                uint64_t slice) {
    const uint64_t begin = call.team.rank * slice, end = begin + slice < vectors ? begin + slice : vectors;
    const uint32_t threads = channel.group.size(), thread = channel.index * threads + channel.group.rank();
    isomem_fence_aliases_of(channel.group); // earlier kernels used the buffers' ordinary addresses
    channel.group.sync();
    isomem_multicast_sums(dtype, src, {begin + thread, end, channel.count * threads},
                          [&](uint64_t i, shmemx_b128_t sum) { shmemx_multicast_store(dest + i, sum); });
    isomem_step_across_aliases(call, channel);
    channel.close(call.team);
}

// For any buffers. Channels take turns at chunks of `columns` vectors for each PE, and each has two boxes of a chunk in
// the scratch. In one step a channel sums this PE's part of the last chunk in one box, while in the other it replaces
// the finished chunk before that with the next.
//
// With `one_step`, which needs every chunk to have a channel of its own, each PE asks the switch for the whole sum: a
// step fewer, for small messages.
template <class Group, class Buffer>
ISOMEM_DEVICE void isomem_allreduce_nvls_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel, int dtype,
                                                Buffer dest, Buffer src, uint32_t columns, int64_t window,
                                                bool one_step) {
    constexpr int copy_depth = 8;
    const shmemx_team_view_t &team = call.team;
    const uint32_t thread = channel.group.rank(), threads = channel.group.size();
    const uint64_t chunk = (uint64_t)team.size * columns, stride = channel.count * chunk, vectors = src.vectors();
    const auto box = [&](uint32_t step) { return (shmemx_b128_t *)team.bulk + (2 * channel.index + step % 2) * chunk; };
    // This thread's share of the vectors from..to of the chunk that starts at `first`.
    const auto share = [&](uint64_t first, uint64_t from, uint64_t to) {
        return isomem_strided_range{from + thread, to < vectors - first ? to : vectors - first, threads};
    };

    uint64_t next = channel.index * chunk;
    for (uint32_t step = 0; channel.index * chunk < vectors; step++, next += stride) {
        const uint64_t last = next - stride, finished = last - stride, own = (uint64_t)team.rank * columns;
        shmemx_b128_t *here = box(step), *everywhere = isomem_multicast_alias(box(step - 1), window);
        if (step == 1 && one_step) {
            isomem_multicast_sums(dtype, everywhere, share(last, 0, chunk),
                                  [&](uint64_t i, shmemx_b128_t sum) { dest.store(last + i, sum); });
            break;
        }
        if (step >= 1 && last < vectors)
            isomem_multicast_sums(dtype, everywhere, share(last, own, own + columns),
                                  [&](uint64_t i, shmemx_b128_t sum) { shmemx_multicast_store(everywhere + i, sum); });
        if (step >= 2) {
            share(finished, 0, chunk)
                .template move<copy_depth>([&](uint64_t i) { return shmemx_load(here + i); },
                                           [&](uint64_t i, shmemx_b128_t sum) { dest.store(finished + i, sum); });
            // No step follows the last: a peer writes this PE's scratch again only after its next signature.
            if (last >= vectors)
                break;
        }
        // Each thread fills the places that it has just emptied, so this needs no barrier.
        if (next < vectors)
            share(next, 0, chunk)
                .template move<copy_depth>(
                    [&](uint64_t i) { return src.request(next + i); },
                    [&](uint64_t i, shmemx_b128_t term) { shmemx_store(here + i, src.complete(next + i, term)); });
        if (!isomem_step_across_aliases(call, channel))
            break;
    }
    channel.close(team);
}

#endif
