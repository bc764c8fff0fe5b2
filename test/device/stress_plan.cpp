#include "stress_plan.h"

#include <cmath>

namespace test::stress {
namespace {

// Packets and small grids move large messages slowly, so they get a chance that falls with the size.
constexpr size_t cheap_bytes = sized(128 << 10, 16 << 10);

shmemx_algorithm_t draw_algorithm(Dice &dice, Collective collective, bool may_be_slow) {
    if (dice.one_in(2))
        return SHMEMX_ALGORITHM_AUTO;
    if (collective == Collective::broadcast) // in packets it must fit the scratch
        return SHMEMX_ALGORITHM_BULK;
    if (collective != Collective::allreduce && collective != Collective::reduce)
        return may_be_slow && dice.one_in(2) ? SHMEMX_ALGORITHM_LAMPORT : SHMEMX_ALGORITHM_BULK;
    return may_be_slow ? dice.among({SHMEMX_ALGORITHM_LAMPORT, SHMEMX_ALGORITHM_ONESHOT, SHMEMX_ALGORITHM_TWOSHOT,
                                     SHMEMX_ALGORITHM_TWOSHOT_PACKET, SHMEMX_ALGORITHM_TWOSHOT_LAMPORT})
                       : SHMEMX_ALGORITHM_TWOSHOT;
}

void draw_elements(Dice &dice, Plan &plan) {
    // Half are the sums that have kernels of their own.
    const bool usual = dice.one_in(2);
    plan.dtype = usual ? dice.among({SHMEMX_BFLOAT16, SHMEMX_FLOAT16, SHMEMX_FLOAT32}) : dice.among(all_dtypes);
    plan.op = usual ? SHMEMX_SUM : dice.among(all_ops);
    if (plan.reduces() && !usual && dice.one_in(4))
        plan.options.accumulate = SHMEMX_ACCUMULATE_NATIVE;
    plan.elem_bytes = plan.reduces() ? static_cast<size_t>(bytes_of(plan.dtype))
                      : plan.collective != Collective::alltoallv
                          ? 1
                          : dice.among<size_t>({1, 1, 2, 4, 12, 16, 100, largest_element});
}

} // namespace

size_t Dice::log_uniform(size_t largest) {
    const double fraction = std::ldexp(static_cast<double>(next() >> 11), -53);
    return static_cast<size_t>(std::pow(static_cast<double>(largest + 1), fraction));
}

size_t Plan::src_bytes() const {
    return has_slots() || collective == Collective::alltoall ? dest_bytes()
           : collective == Collective::reduce_scatter        ? part_bytes() * team->size
                                                             : part_bytes();
}

size_t Plan::dest_bytes() const {
    return reduces() || !has_parts() ? part_bytes() : team->size * (has_slots() ? slot() * elem_bytes : count);
}

std::string Plan::describe() const {
    constexpr const char *names[] = {"allreduce", "reduce-scatter", "allgather", "broadcast",
                                     "reduce",    "alltoall",       "alltoallv", "messages"};
    const auto name = [](Place place) { return place == Place::symmetric ? "symmetric" : "ordinary"; };
    const std::string elements = reduces() ? format("%s, %s%s", shmemx_dtype_name(dtype), shmemx_op_name(op),
                                                    options.accumulate ? " native" : "")
                                           : format("%zu bytes", elem_bytes);
    return format("%s as rank %d of %zu, %zu x %s, %s, %d blocks of %d, %s+%zu %s%s%s, root %d%s%s%s",
                  names[static_cast<int>(collective)], team->rank, team->size, count, elements.c_str(),
                  shmemx_algorithm_name(options.algorithm), options.blocks, options.threads, name(src), src_shift,
                  in_place ? "in place" : format("to %s+%zu", name(dest), dest_shift).c_str(),
                  send_offsets ? ", send_offsets" : "", dest_offsets ? ", dest_offsets" : "", root,
                  grouped ? ", grouped" : "", one_by_one ? ", one by one" : "", buffered ? ", buffered" : "");
}

Plan draw_plan(Dice &dice, const Members &team, size_t largest, int most_blocks, bool grouped) {
    Plan plan{};
    plan.collective = static_cast<Collective>(
        dice.below(static_cast<size_t>(grouped ? Collective::alltoall : Collective::messages) + 1));
    plan.grouped = grouped;
    plan.root = static_cast<int>(dice.below(team.size));
    plan.team = &team;
    plan.options = SHMEMX_OPTIONS_INITIALIZER;
    draw_elements(dice, plan);

    const size_t bytes = dice.log_uniform(largest);
    const size_t parts = plan.has_parts() ? team.size : 1;
    const bool aligned = dice.one_in(2);
    const size_t part = aligned && bytes / parts >= 16 ? bytes / parts / 16 * 16 : bytes / parts;
    plan.count = part >= plan.elem_bytes ? part / plan.elem_bytes : !dice.one_in(8);
    plan.src_shift = aligned ? 0 : dice.below(16) * plan.elem_bytes % 256;
    plan.dest_shift = aligned ? 0 : dice.below(16) * plan.elem_bytes % 256;

    const bool may_be_slow = dice.below(bytes) < cheap_bytes;
    if (!grouped) // a reduce in packets must fit a sixteenth of the scratch
        plan.options.algorithm = draw_algorithm(
            dice, plan.collective, may_be_slow && (plan.collective != Collective::reduce || bytes <= cheap_bytes));
    if (!grouped && may_be_slow && dice.one_in(4)) {
        plan.options.blocks = static_cast<int>(dice.below(static_cast<size_t>(most_blocks) + 1));
        plan.options.threads = 64 + 32 * static_cast<int>(dice.below(sized(15, 3)));
    }
    plan.src = dice.among({Place::symmetric, Place::ordinary});
    plan.dest = dice.among({Place::symmetric, Place::ordinary});
    const bool exchanges = plan.collective == Collective::alltoallv;
    plan.in_place = plan.collective < Collective::alltoall && dice.one_in(4);
    if (plan.collective == Collective::messages)
        plan.pattern = dice.next(), plan.one_by_one = dice.one_in(2), plan.buffered = dice.one_in(3);
    plan.send_offsets = exchanges && dice.one_in(3);
    plan.dest_offsets = exchanges && dice.one_in(3);
    if (plan.in_place) {
        plan.dest = plan.src;
        plan.dest_shift = plan.src_shift;
    }
    return plan;
}

size_t load_of(const Plan &plan, uint64_t seed, size_t from, size_t to) {
    const uint64_t random = scramble(scramble(seed, from), to), any = (random >> 8) % (plan.count + 1);
    switch (seed % 4) {
    case 0:
        return plan.count;
    case 1:
        return any;
    case 2:
        return random % 2 ? 0 : any >> random % 16;
    default:
        return to == seed / 4 % plan.team->size ? plan.count : 0;
    }
}

} // namespace test::stress
