/* Kernels' reports, in words. */
#include "core/job.h"
#include "core/settings.h"
#include "launch/room.h"
#include "sharing.h"
#include "status.h"
#include "team/signature.h"
#include <inttypes.h>
#include <shmem.h>
#include <string.h>

int (*isomem_input_raisers[ISOMEM_COLLECTIVE_COUNT])(struct isomem_team *team, const struct isomem_report *report);

static int pe_of(const struct isomem_team *team, int64_t rank) {
    return rank >= 0 && rank < team->size ? team->pes[rank] : -1;
}

/* A report comes to the part of a team that is on this machine. */
static const struct isomem_team *whole_of(const struct isomem_team *team) { return team->owner ? team->owner : team; }

/* Counted from 1, wherever the counter started. */
static uint64_t call_number(const struct isomem_report *report) {
    if (report->wait == ISOMEM_WAIT_BARRIER)
        return report->number - isomem_settings.first_count;
    return ((report->number - isomem_settings.first_count) << ISOMEM_CALL_SHIFT >> ISOMEM_CALL_SHIFT) + 1;
}

void isomem_add_shortage_of_queues(struct isomem_text *text) {
    const int streams = isomem_room_count_places(), queues = isomem_hardware_queues();
    if (streams > 1 && streams >= queues)
        isomem_add_text(
            text,
            "; this PE's teams use %d streams, and it has %d hardware queues: once all of those wait, no other stream "
            "can start. Raise CUDA_DEVICE_MAX_CONNECTIONS, or enqueue the teams' calls in one order on every PE",
            streams, queues);
}

static void add_wait(struct isomem_text *text, const struct isomem_team *team, const struct isomem_report *report) {
    static const char *const comparisons[] = {[SHMEM_CMP_EQ] = "==", [SHMEM_CMP_NE] = "!=", [SHMEM_CMP_GT] = ">",
                                              [SHMEM_CMP_LE] = "<=", [SHMEM_CMP_LT] = "<",  [SHMEM_CMP_GE] = ">="};
    const uint64_t *values = report->values;
    if (report->wait == ISOMEM_WAIT_VALUE) {
        isomem_add_text(text,
                        "in a kernel, waiting for the value at 0x%" PRIx64 " to be %s %" PRId64 "; it is %" PRId64,
                        values[0], comparisons[values[1] % (sizeof comparisons / sizeof *comparisons)],
                        (int64_t)values[2], (int64_t)values[3]);
    } else if (report->wait == ISOMEM_WAIT_MESSAGE) {
        isomem_add_message_wait(text, whole_of(team), (int)report->rank, values[0], values[1]);
    } else if (report->wait == ISOMEM_WAIT_GRID) {
        isomem_add_text(
            text, "on team %s, waiting for this kernel's other blocks, which must all be resident and make the call",
            team->name);
    } else if (report->wait == ISOMEM_WAIT_STREAM) {
        isomem_add_text(text, "on team %s, waiting for its previous call, which is held up in another stream",
                        team->name);
    } else if (report->wait == ISOMEM_WAIT_PROXY) {
        isomem_add_text(text, "on team %s, waiting for the host's threads that serve other machines", team->name);
    } else if (report->wait == ISOMEM_WAIT_BARRIER) {
        isomem_add_text(text, "on team %s in GPU barrier %" PRIu64, team->name, call_number(report));
    } else {
        isomem_add_text(text, "on team %s in GPU call %" PRIu64 ", ", team->name, call_number(report));
        isomem_add_call(text, "", &report->mine);
    }
    const char *separator = "; missing PE ";
    for (int rank = 0; rank < team->size; rank++)
        if (report->missing >> rank & 1)
            isomem_add_text(text, "%s%d", separator, team->pes[rank]), separator = ",";
    if (!report->missing && report->wait == ISOMEM_WAIT_COLLECTIVE && report->rank >= 0)
        isomem_add_text(text, "; every PE made the call, but the data of PE %d did not come",
                        pe_of(team, report->rank));
    if (report->missing || report->wait == ISOMEM_WAIT_MESSAGE)
        isomem_add_shortage_of_queues(text);
}

static void add_departure(struct isomem_text *text, const struct isomem_team *whole,
                          const struct isomem_report *report) {
    int rank = report->wait == ISOMEM_WAIT_MESSAGE ? (int)report->rank : 0;
    while (rank < whole->size - 1 && !isomem_has_departed(whole, rank))
        rank++;
    isomem_add_text(text, "PE %d is needed, but " ISOMEM_HAS_DEPARTED ", which ends the wait ", whole->pes[rank]);
}

static int rank_that_gave_up(const struct isomem_report *report) { return (int)(report->poison >> 8) - 1; }

/* A kernel marks whatever it finds in a call's data as bad input. Only its host can tell if that is a mismatch. */
static int fault_that_poisoned(const struct isomem_team *team, const struct isomem_report *report) {
    const int marked = (int)(report->poison & 0xff);
    const bool differs = marked >= ISOMEM_FAULT_INPUT &&
                         isomem_team_cause(team, rank_that_gave_up(report)).code == SHMEMX_ERROR_MISMATCH;
    return differs ? ISOMEM_FAULT_MISMATCH : marked;
}

static int describe_poison(struct isomem_text *text, const struct isomem_team *team,
                           const struct isomem_report *report) {
    const int cause = fault_that_poisoned(team, report), pe = pe_of(team, rank_that_gave_up(report));
    isomem_add_text(text, "PE %d gave up after %s, which ends the wait ", pe,
                    cause == ISOMEM_FAULT_TIMEOUT    ? "a timeout"
                    : cause == ISOMEM_FAULT_MISMATCH ? "a mismatch"
                    : cause == ISOMEM_FAULT_ABORTED  ? "an abort"
                    : cause >= ISOMEM_FAULT_INPUT    ? "bad input"
                                                     : "an error");
    add_wait(text, team, report);
    if (cause >= ISOMEM_FAULT_INPUT)
        return SHMEMX_ERROR_INVALID_ARGUMENT;
    if (cause == ISOMEM_FAULT_MISMATCH)
        return SHMEMX_ERROR_MISMATCH;
    /* Those that were waiting too have timed out with it. The PE that came late has not. */
    const bool was_waiting =
        report->missing || report->wait == ISOMEM_WAIT_VALUE || report->wait == ISOMEM_WAIT_MESSAGE;
    return cause == ISOMEM_FAULT_TIMEOUT && was_waiting ? SHMEMX_ERROR_TIMEOUT : SHMEMX_ERROR_PEER;
}

static int describe_argument(struct isomem_text *text, const struct isomem_report *report) {
    const uint64_t *values = report->values;
    isomem_add_text(text, "in a kernel, %s is ", report->argument);
    switch (report->fault) {
    case ISOMEM_FAULT_PE:
        isomem_add_text(text, "%d, allowed 0..%d", (int)values[0], isomem_job.n_pes - 1);
        break;
    case ISOMEM_FAULT_NOT_SYMMETRIC:
        isomem_add_text(
            text, "0x%" PRIx64 ", and %" PRIu64 " bytes there are not symmetric; allowed memory from shmemx_gpu_malloc",
            values[0], values[1]);
        break;
    case ISOMEM_FAULT_MISALIGNED:
        isomem_add_text(text, "0x%" PRIx64 ", which is not aligned to %" PRIu64 " bytes", values[0], values[1]);
        break;
    case ISOMEM_FAULT_NULL:
        isomem_add_text(text, "null, allowed only with a count of 0");
        break;
    case ISOMEM_FAULT_OVERFLOW:
        isomem_add_text(text, "%" PRIu64 ", which overflows with elements of %" PRIu64 " bytes", values[0], values[1]);
        break;
    case ISOMEM_FAULT_OVERLAP:
        isomem_add_text(text, "0x%" PRIx64 ", and its %" PRIu64 " bytes overlap the source at 0x%" PRIx64, values[0],
                        values[2], values[1]);
        break;
    case ISOMEM_FAULT_COMPARISON:
        isomem_add_text(text, "%d, allowed SHMEM_CMP_EQ, _NE, _GT, _GE, _LT or _LE", (int)values[0]);
        break;
    case ISOMEM_FAULT_SIGNAL_OP:
        isomem_add_text(text, "%d, allowed SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD", (int)values[0]);
        break;
    case ISOMEM_FAULT_GRID:
        isomem_add_text(text,
                        "%" PRIu64 " blocks of %" PRIu64
                        " threads, allowed one dimension, up to %d blocks, and two or more whole warps",
                        values[0], values[1], ISOMEM_MAX_CHANNELS);
        break;
    case ISOMEM_FAULT_RANGE:
        isomem_add_text(text, "%" PRId64 ", allowed 0..%" PRIu64, (int64_t)values[0], values[1]);
        break;
    case ISOMEM_FAULT_ELEMENT:
        isomem_add_text(text, "%" PRIu64 ", allowed %s%" PRIu64, values[0], values[1] ? "" : "more than ", values[1]);
        break;
    case ISOMEM_FAULT_ROOT:
        isomem_add_text(text, "%d, allowed 0..%d", (int)values[0], (int)values[1] - 1);
        break;
    case ISOMEM_FAULT_STRIDE:
        isomem_add_text(text, "%" PRIu64 " elements at a stride of %" PRId64 ", which overflows", values[1],
                        (int64_t)values[0]);
        break;
    case ISOMEM_FAULT_SPANS:
        isomem_add_text(text, "%d, which spans machines; allowed a team on one machine, such as SHMEM_TEAM_SHARED",
                        (int)values[0]);
        return SHMEMX_ERROR_UNSUPPORTED;
    case ISOMEM_FAULT_TEAM:
        isomem_add_text(text, "%d, which is no live team of this PE's world", (int)values[0]);
        break;
    case ISOMEM_FAULT_NO_ATOMICS:
        isomem_add_text(text,
                        "%d, and the links between this job's GPUs carry no atomics; use puts or SHMEM_SIGNAL_SET",
                        (int)values[0]);
        return SHMEMX_ERROR_UNSUPPORTED;
    default:
        isomem_add_text(text, "wrong, with fault %u", report->fault);
    }
    return SHMEMX_ERROR_INVALID_ARGUMENT;
}

static int describe(struct isomem_text *text, const struct isomem_team *team, const struct isomem_report *report) {
    switch (report->fault) {
    case ISOMEM_FAULT_TIMEOUT:
        isomem_add_text(text, "timeout after %g s (%s) ", team->timeout, isomem_timeout_source(team));
        add_wait(text, team, report);
        return SHMEMX_ERROR_TIMEOUT;
    case ISOMEM_FAULT_MISMATCH:
        if (report->wait == ISOMEM_WAIT_MESSAGE) {
            isomem_add_message_mismatch(text, whole_of(team), (int)report->rank, report->values[0], report->values[1],
                                        report->values[2]);
            return SHMEMX_ERROR_MISMATCH;
        }
        isomem_add_text(text, "mismatch on team %s in GPU %s %" PRIu64, team->name,
                        report->wait == ISOMEM_WAIT_BARRIER ? "barrier" : "call", call_number(report));
        isomem_add_mismatch(text, (struct isomem_signer){isomem_own_pe(team), "", &report->mine},
                            (struct isomem_signer){pe_of(team, report->rank), "", &report->theirs});
        return SHMEMX_ERROR_MISMATCH;
    case ISOMEM_FAULT_CONCURRENT:
        if (report->wait == ISOMEM_WAIT_MESSAGE) {
            isomem_add_text(text, "two kernels %s PE %d on team %s at once; order the streams of the graphs",
                            report->values[0] ? "sent to" : "received from", pe_of(whole_of(team), report->rank),
                            team->name);
            return SHMEMX_ERROR_INVALID_ARGUMENT;
        }
        isomem_add_text(
            text, "two kernels used team %s at once, in GPU call %" PRIu64 "; order the streams, or give each a team",
            team->name, call_number(report));
        return SHMEMX_ERROR_INVALID_ARGUMENT;
    case ISOMEM_FAULT_POISONED:
        return describe_poison(text, team, report);
    case ISOMEM_FAULT_DEPARTED:
        add_departure(text, whole_of(team), report);
        add_wait(text, team, report);
        return SHMEMX_ERROR_PEER;
    case ISOMEM_FAULT_KNOWN:
        isomem_add_text(text, "an earlier error ended the wait ");
        add_wait(text, team, report);
        return SHMEMX_ERROR_PEER;
    default:
        return describe_argument(text, report);
    }
}

/* For shmemx_reject_input, which gives only a name. One of the library's collectives has words for the numbers. */
static void raise_rejection(struct isomem_team *team, const struct isomem_report *report) {
    for (int collective = 0; collective < ISOMEM_COLLECTIVE_COUNT; collective++) {
        const struct isomem_signature signature = {.collective = (uint8_t)collective};
        if (isomem_input_raisers[collective] && strcmp(report->call, isomem_collective_name(&signature)) == 0) {
            isomem_input_raisers[collective](team, report);
            return;
        }
    }
    const uint64_t *numbers = report->values;
    isomem_team_raise(team, SHMEMX_ERROR_INVALID_ARGUMENT, report->call,
                      "its kernel rejects the input of PE %d on team %s: %" PRId64 ", %" PRId64 ", %" PRId64
                      ", %" PRId64,
                      pe_of(team, report->rank), team->name, (int64_t)numbers[0], (int64_t)numbers[1],
                      (int64_t)numbers[2], (int64_t)numbers[3]);
}

bool isomem_raise_report(struct isomem_team *team, const struct isomem_report *report, bool may_wait) {
    if (report->fault == ISOMEM_FAULT_INPUT)
        return raise_rejection(team, report), true;
    if (report->fault > ISOMEM_FAULT_INPUT) {
        isomem_input_raisers[report->fault - ISOMEM_FAULT_INPUT](team, report);
        return true;
    }
    /* The abort has cut a call short, so what the peers got from it is in doubt. */
    if (report->fault == ISOMEM_FAULT_ABORTED) {
        isomem_team_publish_error(team);
        return true;
    }
    const bool second_hand = report->fault == ISOMEM_FAULT_POISONED || report->fault == ISOMEM_FAULT_KNOWN;
    const char *cause = second_hand ? isomem_team_cause(team, rank_that_gave_up(report)).message : NULL;
    /* A mark that only passes on a host's error lacks its code, which the watcher is about to adopt. */
    const bool is_echo = (report->poison & 0xff) == ISOMEM_FAULT_KNOWN && !atomic_load(&team->status);
    if (second_hand && (!cause || is_echo) && may_wait)
        return false;
    struct isomem_text text = {{0}, 0};
    const int code = describe(&text, team, report);
    const char *call = report->wait == ISOMEM_WAIT_COLLECTIVE ? isomem_collective_name(&report->mine)
                       : report->call[0]                      ? report->call
                                                              : "a GPU collective";
    if (cause)
        isomem_fail(code, call, "%.400s [%.550s]", text.at, cause);
    else
        isomem_fail(code, call, "%s", text.at);
    if (second_hand)
        isomem_team_raise_second_hand(team, code);
    else
        isomem_team_raise_last_error(team, code);
    return true;
}
