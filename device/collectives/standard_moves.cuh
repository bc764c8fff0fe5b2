// The data movement of the standard's collectives, by `size` threads of each PE. Every PE is in the call before it
// starts, and none leaves before all have finished.
#ifndef ISOMEM_DEVICE_COLLECTIVES_STANDARD_MOVES_CUH
#define ISOMEM_DEVICE_COLLECTIVES_STANDARD_MOVES_CUH

#include "../base/formats.cuh"
#include "../base/light_copy.cuh"
#include "../base/peer.cuh"
#include "standard.h"

// Signed integers compare as unsigned ones once their sign bits are flipped, so one format serves both.
template <class Word>
struct isomem_bits : isomem_integer<Word> {
    static ISOMEM_DEVICE Word bitwise(Word a, Word b, int op) {
        return (Word)((op == ISOMEM_XOR ? 0 : a & b) | (op == ISOMEM_AND ? 0 : a ^ b));
    }
};

template <class Format>
struct isomem_floats : Format {
    static ISOMEM_DEVICE typename Format::Wide bitwise(typename Format::Wide a, typename Format::Wide, int) {
        return a;
    }
};

template <class T, int Count>
struct isomem_array {
    T at[Count];
};

template <class Format, class Stored, int Count, class Combine>
ISOMEM_DEVICE void isomem_fold_elements(typename Format::Wide *total, isomem_array<Stored, Count> more, Stored flip,
                                        Combine combine) {
    ISOMEM_UNROLL
    for (int i = 0; i < Count; i++)
        total[i] = combine(total[i], Format::widen((Stored)(more.at[i] ^ flip)));
}

// The elements in one Word of every PE's source, combined in PE order.
template <class Format, class Word>
ISOMEM_DEVICE Word isomem_reduce_word(const isomem_team_view &team, const Word *source, int op,
                                      typename Format::Stored flip) {
    typedef typename Format::Stored Stored;
    typedef typename Format::Wide Wide;
    constexpr int count = (int)sizeof(Word) / (int)sizeof(Stored);
    typedef isomem_array<Stored, count> Elements;
    const auto load = [&](int rank) {
        return isomem_bit_cast<Elements>(
            isomem_load_relaxed_sys(isomem_peer(team, source, rank < team.size ? rank : team.rank)));
    };
    Elements now = load(0), next = load(1);
    Wide total[count];
    ISOMEM_UNROLL
    for (int i = 0; i < count; i++)
        total[i] = Format::widen((Stored)(now.at[i] ^ flip));
    ISOMEM_NO_UNROLL
    for (int rank = 1; rank < team.size; rank++) {
        now = next, next = load(rank + 1);
        if (op == SHMEMX_SUM)
            isomem_fold_elements<Format>(total, now, flip, [](Wide a, Wide b) { return Format::add(a, b); });
        else if (op == SHMEMX_PROD)
            isomem_fold_elements<Format>(total, now, flip, [](Wide a, Wide b) { return Format::multiply(a, b); });
        else if (op < ISOMEM_AND)
            isomem_fold_elements<Format>(total, now, flip,
                                         [=](Wide a, Wide b) { return Format::extreme(a, b, op == SHMEMX_MIN); });
        else
            isomem_fold_elements<Format>(total, now, flip, [=](Wide a, Wide b) { return Format::bitwise(a, b, op); });
    }
    ISOMEM_UNROLL
    for (int i = 0; i < count; i++)
        now.at[i] = (Stored)(Format::round(total[i]) ^ flip);
    return isomem_bit_cast<Word>(now);
}

// One PE's share of a reduction. Only the thread that reads an element writes it, so dest may be source.
struct isomem_reduction_share {
    char *dest;
    const char *source;
    size_t bytes;
    int op;
    bool to_all; // or to this PE's dest alone
};

template <class Format, class Word>
ISOMEM_DEVICE void isomem_reduce_words(int rank, int size, const isomem_team_view &team,
                                       const isomem_reduction_share &share, size_t begin, size_t end, bool flips) {
    typedef typename Format::Stored Stored;
    const Stored flip = (Stored)((uint64_t)flips << (8 * sizeof(Stored) - 1));
    ISOMEM_NO_UNROLL
    for (size_t at = begin + rank * sizeof(Word); at < end; at += size * sizeof(Word)) {
        const Word result = isomem_reduce_word<Format>(team, (const Word *)(share.source + at), share.op, flip);
        if (!share.to_all)
            isomem_write_as(share.dest + at, result);
        ISOMEM_NO_UNROLL
        for (int peer = 0; share.to_all && peer < team.size; peer++)
            isomem_store_relaxed_sys(isomem_peer(team, (Word *)(share.dest + at), peer), result);
    }
}

template <class Format>
ISOMEM_DEVICE void isomem_reduce_share(int rank, int size, const isomem_team_view &team,
                                       const isomem_reduction_share &share, bool flips = false) {
    typedef typename isomem_word<sizeof(typename Format::Stored)>::type Element;
    const size_t whole = ((uintptr_t)share.dest | (uintptr_t)share.source) % 16 ? 0 : share.bytes / 16 * 16;
    isomem_reduce_words<Format, isomem_vector>(rank, size, team, share, 0, whole, flips);
    isomem_reduce_words<Format, Element>(rank, size, team, share, whole, share.bytes, flips);
}

// A template only so that a file that makes no reduction does not pay to instantiate the formats.
template <class Share>
ISOMEM_DEVICE_COLD void isomem_reduce_elements(int rank, int size, const isomem_team_view &team, const Share share,
                                               int element, size_t element_bytes) {
    const bool is_signed =
        element == SHMEMX_INT8 || element == ISOMEM_INT16 || element == SHMEMX_INT32 || element == SHMEMX_INT64;
    const bool flips = is_signed && (share.op == SHMEMX_MIN || share.op == SHMEMX_MAX);
    if (element == SHMEMX_FLOAT16)
        isomem_reduce_share<isomem_floats<isomem_f16>>(rank, size, team, share);
    else if (element == SHMEMX_BFLOAT16)
        isomem_reduce_share<isomem_floats<isomem_bf16>>(rank, size, team, share);
    else if (element == SHMEMX_FLOAT32)
        isomem_reduce_share<isomem_floats<isomem_f32>>(rank, size, team, share);
    else if (element == SHMEMX_FLOAT64)
        isomem_reduce_share<isomem_floats<isomem_f64>>(rank, size, team, share);
    else
        ISOMEM_WITH_WORD(element_bytes, isomem_reduce_share<isomem_bits<Word>>(rank, size, team, share, flips));
}

// Each PE reduces a slice and gives it to all, or reduces its own part. `part` is in bytes.
template <class Share = isomem_reduction_share>
ISOMEM_DEVICE void isomem_standard_reduce(int rank, int size, const isomem_team_view &team, isomem_standard_call what,
                                          char *dest, const char *source, size_t part) {
    Share share = {dest, source, part, what.op, what.collective == ISOMEM_COLLECTIVE_STANDARD_REDUCE};
    if (share.to_all) {
        const size_t slice = (part / (16 * (size_t)team.size) + 1) * 16;
        const size_t first = slice * team.rank < part ? slice * team.rank : part;
        share.dest += first, share.source += first, share.bytes = part - first < slice ? part - first : slice;
    } else {
        share.source += part * team.rank;
    }
    isomem_reduce_elements(rank, size, team, share, what.element, what.size);
}

template <class Way, bool Light>
ISOMEM_DEVICE void isomem_standard_copy(int rank, int size, char *to, const char *from, size_t bytes) {
    if constexpr (Light)
        isomem_copy_lightly<Way>(rank, size, to, from, bytes);
    else
        isomem_copy_in_line<Way, 8>(rank, size, to, from, bytes);
}

// A broadcast pulls, so that the PEs share the work. The others push, to every peer at once if there are the threads.
// Light is for the program's kernels.
template <bool Light = true>
ISOMEM_DEVICE void isomem_standard_move(int rank, int size, const isomem_team_view &team, isomem_standard_call what,
                                        char *dest, const char *source, size_t part) {
    if (what.collective == ISOMEM_COLLECTIVE_STANDARD_BROADCAST) {
        if (dest != source || team.rank != what.root)
            isomem_standard_copy<isomem_from_peer, Light>(rank, size, dest, isomem_peer(team, source, what.root), part);
        return;
    }
    const int each = size / team.size;
    const int width = each >= ISOMEM_WARP ? each / ISOMEM_WARP * ISOMEM_WARP : each ? each : size;
    ISOMEM_NO_UNROLL
    for (int turn = rank / width; turn < team.size; turn += each ? team.size : 1) {
        const int peer = (team.rank + 1 + turn) % team.size;
        char *to = isomem_peer(team, dest + part * team.rank, peer);
        const char *from = source + (what.collective == ISOMEM_COLLECTIVE_STANDARD_ALLTOALL ? part * peer : 0);
        if (to != from)
            isomem_standard_copy<isomem_to_peer, Light>(rank % width, width, to, from, part);
    }
}

#endif
