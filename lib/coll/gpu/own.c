/* Plans and launches the program's own collectives, as the library does its own. */
#include "device/plan/choice.h"
#include "plan.h"
#include "team/signature.h"
#include <string.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

static const char prepare[] = "shmemx_prepare", enqueue[] = "shmemx_enqueue";

static int sign_argument(const struct isomem_request *request, const shmemx_argument_t *argument, uint64_t *word) {
    *word = (uint64_t)argument->integer;
    if (argument->kind == ISOMEM_FLOAT_ARGUMENT)
        memcpy(word, &argument->number, sizeof argument->number);
    if (argument->kind != ISOMEM_SYMMETRIC_ARGUMENT)
        return SHMEMX_SUCCESS;
    struct isomem_buffer_kind kind = ISOMEM_ORDINARY;
    const int code =
        isomem_request_check_buffer(request, argument->label, argument->address, argument->bytes, 16, &kind);
    *word = kind.offset;
    if (code || !argument->bytes || isomem_is_symmetric(kind))
        return code;
    return isomem_fail(INVALID, prepare,
                       "%s is %p, which is not symmetric on team %s; allowed memory from shmemx_gpu_malloc",
                       argument->label, argument->address, request->team->name);
}

static int sign(const struct isomem_request *request, const shmemx_signature_t *given,
                struct isomem_signature *signature) {
    uint64_t *const words[] = {&signature->count, &signature->src, &signature->dest};
    int code = isomem_name_collective(prepare, given, signature);
    for (size_t i = 0; i < sizeof words / sizeof *words && !code; i++)
        code = sign_argument(request, &given->arguments[i], words[i]);
    return code;
}

/* By the rule of an allgather and a reduce-scatter. */
static int choose(struct isomem_plan *plan, const shmemx_signature_t *given) {
    const size_t bytes = plan->request->bytes, row = 16 * (size_t)plan->team->packet_row;
    bool direct = false;
    for (size_t i = 0; i < sizeof given->arguments / sizeof *given->arguments; i++)
        direct |= given->arguments[i].kind == ISOMEM_SYMMETRIC_ARGUMENT && !plan->profile->stages_all;
    plan->algorithm = plan->request->options.algorithm;
    if (plan->algorithm == SHMEMX_ALGORITHM_AUTO)
        plan->algorithm = bytes > row ? SHMEMX_ALGORITHM_BULK : isomem_choose_for_parts(plan->limits, bytes, direct);
    if (plan->algorithm == SHMEMX_ALGORITHM_BULK)
        isomem_plan_pulling_grid(plan, bytes / 16, shmemx_team_width(plan->team->size));
    else if (plan->algorithm != SHMEMX_ALGORITHM_LAMPORT)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, prepare, "options.algorithm is %s, allowed auto, lamport or bulk",
                           shmemx_algorithm_name(plan->algorithm));
    else if (bytes > row)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, prepare,
                           "bytes_per_peer is %zu, allowed 0..%zu in packets on team %s", bytes, row,
                           plan->request->team->name);
    else
        isomem_plan_packet_grid(plan, isomem_divide_up(bytes, 16));
    return SHMEMX_SUCCESS;
}

int shmemx_internal_prepare(int abi_version, shmem_team_t team, const shmemx_signature_t *signature,
                            size_t bytes_per_peer, const shmemx_options_t *options, shmemx_launch_t *launch) {
    if (abi_version != ISOMEM_ABI_VERSION)
        return isomem_fail(SHMEMX_ERROR_VERSION, prepare,
                           "the caller has headers of ABI version %d, and the library has version %d; rebuild it",
                           abi_version, ISOMEM_ABI_VERSION);
    if (!signature || !launch)
        return isomem_fail(INVALID, prepare, "%s is null", signature ? "launch" : "signature");
    *launch = (shmemx_launch_t){0}; /* which cannot be launched */
    struct isomem_request request;
    struct isomem_signature fields;
    struct isomem_plan plan;
    int code = isomem_request_start(&request, prepare, team, NULL, options);
    if (code || (code = isomem_request_set_move(&request, "bytes_per_peer", bytes_per_peer, request.team->size, 1)) ||
        (code = isomem_plan_start(&plan, &request)))
        return code;
    if (isomem_gpu_spans(request.team))
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, prepare,
                           "team %s spans machines; allowed a team on one machine, such as SHMEM_TEAM_SHARED",
                           request.team->name);
    if ((code = sign(&request, signature, &fields)) || (code = choose(&plan, signature)))
        return code;
    request.part_of = &fields;
    request.team->gpu->has_unseen_users = true; /* the program may launch it by itself */
    *launch = (shmemx_launch_t){.overlap = ISOMEM_OVERLAP_NEVER,
                                .parts = 1,
                                .signature = isomem_plan_signature(&plan, ISOMEM_COLLECTIVE_OF_PROGRAM, 0),
                                .team = *plan.team,
                                .is_long = bytes_per_peer >= plan.profile->long_call,
                                .in_packets = plan.in_packets};
    return SHMEMX_SUCCESS;
}

int shmemx_internal_enqueue(void *function, const char *error, shmemx_launch_t *launch, const void *arguments,
                            cudaStream_t stream) {
    if (launch->signature.collective != ISOMEM_COLLECTIVE_OF_PROGRAM)
        return isomem_fail(INVALID, enqueue, "arguments.launch has not been filled in by shmemx_prepare");
    const char *name = isomem_collective_name(&launch->signature);
    struct isomem_request request;
    int code = isomem_request_start(&request, name, launch->team.handle, stream, NULL);
    if (code || (code = isomem_require_scratch(request.team, name)))
        return code;
    if (stream == SHMEMX_STREAM_HOST)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, name, "stream is SHMEMX_STREAM_HOST, allowed a CUDA stream");
    if (error)
        return isomem_fail(SHMEMX_ERROR_CUDA, name, "cudaGetFuncBySymbol does not find its kernel: %s", error);
    cu_context previous = isomem_device_enter();
    bool awaits_previous = false;
    code = isomem_kernel_awaits_previous(name, function, &awaits_previous);
    isomem_device_leave(previous);
    launch->starts_late = !awaits_previous;
    return code ? code : isomem_enqueue(name, request.team, stream, function, launch, arguments);
}
