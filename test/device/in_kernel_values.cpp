// Single collectives in a program's kernel take any type, size, alignment, buffer and bit pattern.
#include "device/base/state.h"
#include "exchanger.h"
#include "reference.h"

using namespace test;

namespace {

constexpr Kind whole_kinds[] = {Kind::allreduce, Kind::reduce_scatter, Kind::allgather};
// In all: for one hop, for two from three PEs on, and for bulk.
constexpr size_t few_bytes = 1024, more_bytes = 300032, bulk_bytes = sized(3000064, 560128);

Exchange in_kernel(Kind kind, Place place, size_t count, shmemx_dtype_t dtype = SHMEMX_FLOAT32) {
    Exchange call(kind, {SHMEMX_ALGORITHM_AUTO, place, place}, count, dtype);
    call.in_kernel = true, call.blocks = sized(8, 2), call.threads = sized(256, 64);
    return call;
}

// Its parts are whole vectors.
Exchange of_bytes(Kind kind, Place place, size_t bytes, shmemx_dtype_t dtype) {
    Exchange call = in_kernel(kind, place, 0, dtype);
    call.count =
        (kind == Kind::allreduce ? bytes : per_pe(bytes) / 16 * 16) / static_cast<size_t>(bytes_of(call.dtype));
    return call;
}

uint64_t often_the_sentinel(uint64_t random) { return random % 3 ? random & 0x0f0f0f0f0f0f0f0f : ISOMEM_SENTINEL; }

} // namespace

TEST_CASE(in_kernel, types_and_operations) {
    Exchanger exchanger;
    for (const shmemx_dtype_t dtype : all_dtypes) {
        for (const shmemx_op_t op : all_ops) {
            Exchange call = in_kernel(Kind::allreduce, Place::ordinary, 251, dtype);
            call.op = op;
            exchanger.run(call);
            call.as_row = true, call.count = sized(8200, 1544);
            if (bytes_of(dtype) == 2)
                exchanger.run(call);
        }
    }
    exchanger.finish();
}

TEST_CASE(in_kernel, kinds_of_buffer) {
    Exchanger exchanger(4 * bulk_bytes);
    for (const Kind kind : whole_kinds) {
        exchanger.run(in_kernel(kind, Place::symmetric, 0));
        for (const size_t bytes : {few_bytes, more_bytes, bulk_bytes}) {
            Exchange ragged = of_bytes(kind, Place::symmetric, bytes, SHMEMX_FLOAT16);
            ragged.count--;
            exchanger.run(ragged);

            Exchange shifted = of_bytes(kind, Place::ordinary, bytes, SHMEMX_INT32);
            shifted.src_shift = static_cast<size_t>(me) % 3, shifted.dest_shift = static_cast<size_t>(me + 1) % 4;
            exchanger.run(shifted);

            Exchange in_place = of_bytes(kind, Place::ordinary, bytes, SHMEMX_FLOAT32);
            in_place.in_place = true;
            exchanger.run(in_place);
            in_place.path = {};
            if (bytes == bulk_bytes)
                exchanger.run(in_place);
        }
    }
    exchanger.finish();
}

TEST_CASE(in_kernel, every_bit_pattern_is_data) {
    Exchanger exchanger;
    for (const Kind kind : {Kind::allreduce, Kind::reduce_scatter, Kind::allgather, Kind::alltoallv}) {
        Exchange whole = in_kernel(kind, Place::ordinary, sized(4096, 256)), ragged = whole;
        whole.word = ragged.word = often_the_sentinel;
        ragged.count--;
        // Nothing is left behind for the library's calls, which use each PE's slots for itself too.
        const Exchange after(Kind::alltoallv, {SHMEMX_ALGORITHM_LAMPORT}, 4 * whole.count);
        exchanger.burst({whole, ragged, after, after});
    }
    exchanger.finish();
}

TEST_CASE(in_kernel, alltoallv_loads) {
    const size_t last = static_cast<size_t>(npes) - 1, most = per_pe(sized(3 << 20, 600000)); // too much for packets
    const Load loads[] = {
        [](size_t, size_t) { return size_t{0}; },
        [](size_t from, size_t to) { return from + to; },
        [=](size_t from, size_t to) { return scramble(from, to) % most >> scramble(to, from) % 12; },
        [=](size_t from, size_t to) { return from == to && to == last ? most : 9000; },
        [=](size_t from, size_t to) { return from == last && to == 0 ? most : 1; },
    };
    Exchanger exchanger(sized(56 << 20, 16 << 20));
    size_t turn = 0;
    for (const Place place : {Place::ordinary, Place::symmetric}) {
        for (const Load &load : loads) {
            Exchange call = in_kernel(Kind::alltoallv, place, ++turn);
            call.load = load, call.elem_bytes = 7 + turn % 2;
            call.send_offsets = turn & 2, call.dest_offsets = turn & 4;
            exchanger.run(call);
        }
    }
    exchanger.finish();
}

// The packets then take several calls, and the bulk transfers many steps.
RESTARTING_CASE(scratch, in_kernel) {
    restart({{"SHMEMX_SCRATCH_SIZE", "4M"}});
    Exchanger exchanger(8 << 20);
    for (const Kind kind : whole_kinds) {
        Exchange call = of_bytes(kind, Place::ordinary, 512 << 10, SHMEMX_BFLOAT16);
        call.count--, call.in_place = true;
        exchanger.run(call);
    }
    Exchange call = in_kernel(Kind::alltoallv, Place::ordinary, 0);
    call.load = [](size_t from, size_t to) { return from + to == 1 ? (3 << 20) / (1 + from) : 100; };
    exchanger.run(call);
    exchanger.finish();
}
