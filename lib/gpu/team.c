#include "team.h"

#include "core/clock.h"
#include "core/error.h"
#include "core/job.h"
#include "core/settings.h"
#include "descriptor.h"
#include "gpu/launch/kernels.h"
#include "gpu/launch/room.h"
#include "status.h"
#include "team/layout.h"
#include <stdlib.h>

ISOMEM_USE_KERNEL(service, empty_packets);

struct tables {
    struct isomem_team_counters counters[1 + SHMEMX_MAX_TEAMS]; /* the first holds what all teams share */
    struct isomem_team_view views[SHMEMX_MAX_TEAMS];
    struct isomem_descriptor descriptors[SHMEMX_MAX_TEAMS];
};

static struct tables *tables; /* in device memory */

int isomem_team_tables_open(const char *call) {
    cu_address address = 0;
    const int code = ISOMEM_CUDA(call, cuMemAlloc, &address, sizeof *tables);
    tables = (struct tables *)isomem_pointer(address);
    return code ? code : isomem_device_zero(call, tables, sizeof *tables);
}

void isomem_team_tables_close(void) {
    if (tables)
        isomem_cuda.cuMemFree((uintptr_t)tables);
    tables = NULL;
}

const struct isomem_team_view *isomem_team_views(void) { return tables->views; }

struct isomem_descriptor *isomem_descriptor_of(const struct isomem_team *team) {
    return &tables->descriptors[team->slot];
}

static size_t wanted_bytes(shmem_team_t handle) {
    return handle == SHMEM_TEAM_WORLD ? isomem_settings.scratch_size : isomem_settings.team_scratch_size;
}

/* The inboxes come on top of the setting. In a heap of fixed size, which a program may fill, they come out of it. */
size_t isomem_scratch_bytes(shmem_team_t handle, const struct isomem_provider *provider) {
    enum { MOST_INBOXES_BYTES = 24 << 20 };
    return wanted_bytes(handle) +
           (provider->map ? isomem_smaller(wanted_bytes(handle) / 4 * 3, MOST_INBOXES_BYTES) : 0);
}

/* Header, escapes, packets (up to a quarter), bulk transfers, a sixteenth of workspace, and the inboxes. The workspace
 * cannot borrow the bulk area, which a peer may still be reading after this PE's call has ended. */
static void lay_out(struct isomem_gpu_team *gpu, const struct isomem_gpu_heap *heap, size_t wanted) {
    struct isomem_team_view *view = &gpu->view;
    char *scratch = heap->base + gpu->scratch->offset;
    const size_t rows = 2 * (size_t)view->size, most_slots = (size_t)1 << 26, page = 4096, all = gpu->scratch->bytes;
    const bool has_extra = wanted + heap->granule <= all;
    const size_t bytes = gpu->scratch_bytes = has_extra ? wanted / page * page : all;
    gpu->inboxes_bytes = has_extra ? all - bytes : all / 8;
    gpu->inboxes = scratch + all - gpu->inboxes_bytes;
    size_t row = 1;
    while (2 * row * rows * 16 <= bytes / 4 && 2 * row * rows <= most_slots)
        row *= 2;
    const size_t escapes = isomem_round_up(sizeof *view->header, page);
    const size_t packets = isomem_round_up(escapes + rows * row, page), bulk = packets + rows * row * 16;
    view->header = (struct isomem_scratch_header *)scratch;
    view->escapes = (uint8_t *)scratch + escapes;
    view->packets = scratch + packets;
    view->packet_row = (uint32_t)row;
    view->bulk = scratch + bulk;
    const size_t end = all - gpu->inboxes_bytes, workspace = (end - bytes / 16) / page * page;
    view->bulk_bytes = workspace - bulk;
    gpu->workspace = scratch + workspace;
    gpu->workspace_bytes = end - workspace;
}

static void choose_profile(const struct isomem_team *team, const struct isomem_team *local,
                           struct isomem_gpu_team *gpu) {
    for (int rank = 0; rank < local->size; rank++) {
        int first = 0;
        while (!isomem_same_gpu(local->job, local->pes[first], local->pes[rank]))
            first++;
        gpu->gpus += first == rank;
    }
    const bool has_host_heap = team->job->gpu_heap->provider == &isomem_host_provider;
    const struct isomem_team_shape shape = {local->size, gpu->sharing.sharers, gpu->sharing.max_blocks,
                                            16 * (uint64_t)gpu->view.packet_row};
    gpu->profile =
        isomem_profile_for(has_host_heap ? ISOMEM_LINK_HOST : isomem_worst_link(team), gpu->scratch->is_on_host, shape);
    gpu->view.in_host_memory = gpu->profile.in_host_memory;
    gpu->limits = isomem_limits_for(&gpu->profile, local->size, false);
    gpu->view.limits = isomem_limits_for(&gpu->profile, local->size, true);
}

static void describe_whole(const struct isomem_team *team, struct isomem_gpu_team *gpu) {
    gpu->whole = gpu->view;
    if (!isomem_gpu_spans(team))
        return;
    gpu->whole.rank = team->my_rank;
    gpu->whole.size = team->size;
    gpu->whole.spans = true;
    /* Of these, kernels read only the world's. */
    for (int index = 0; index < isomem_local_window(team->job); index++)
        gpu->whole.distance[index] = team->job->gpu_heap->parts[team->job->first_local + index].distance;
}

static void describe(struct isomem_team *team, struct isomem_gpu_team *gpu) {
    struct isomem_team_view *view = &gpu->view;
    struct isomem_team *local = isomem_gpu_spans(team) ? isomem_lane_of(team, ISOMEM_LANE_GPU_MACHINE) : team;
    view->rank = local->my_rank;
    view->size = local->size;
    view->handle = team->handle;
    view->counters = &tables->counters[1 + team->slot];
    view->page = isomem_status_page_assign(local);
    lay_out(gpu, team->job->gpu_heap, wanted_bytes(team->handle));
    gpu->pes = isomem_set_of(team->pes, team->size);
    gpu->sharing = isomem_sharing_of(team);
    /* A kernel that starts early is promised the previous one's writes only within its GPU. Peers see them too where
     * they go through this GPU's cache, which they do not for host memory. */
    gpu->starts_early = isomem_settings.overlap_launches && isomem_kernels_await_previous &&
                        team->job->gpu_heap->provider != &isomem_host_provider && !gpu->scratch->is_on_host;
    view->overlaps = gpu->starts_early && isomem_device.own->sharers == 1;
    for (int rank = 0; rank < local->size; rank++) {
        view->distance[rank] = team->job->gpu_heap->parts[local->pes[rank]].distance;
        gpu->lower_pes |= (uint64_t)(local->pes[rank] < isomem_own_pe(team)) << rank;
    }
    choose_profile(team, local, gpu);
    describe_whole(team, gpu);
}

/* As if the calls and the barrier before the first had just ended. */
int isomem_gpu_team_reset(struct isomem_team *team, const char *call) {
    struct isomem_gpu_team *gpu = team->gpu;
    gpu->order.eager_blocks = isomem_settings.first_count;
    const struct isomem_team_view *view = &gpu->view;
    const uint64_t first = isomem_settings.first_count;
    const struct isomem_team_counters counters = {.calls = first << ISOMEM_CALL_SHIFT,
                                                  .started = first & ISOMEM_MOST_STARTED,
                                                  .eager_blocks = first,
                                                  .barriers = first,
                                                  .remote_steps = view->page->answered,
                                                  .multicast = isomem_multicast_window(gpu->scratch)};
    uint64_t signatures[2 * ISOMEM_MAX_GPU_PES * ISOMEM_SIGNATURE_WORDS];
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
        signatures[i] = (first - 1) << 32;
    uint32_t running[ISOMEM_MAX_GPU_PES];
    for (int rank = 0; rank < ISOMEM_MAX_GPU_PES; rank++)
        running[rank] = (uint32_t)first - 1;
    uint16_t pes[ISOMEM_MAX_ATTACHED_PES] = {0};
    for (int rank = 0; rank < team->size; rank++)
        pes[rank] = (uint16_t)team->pes[rank];
    const struct isomem_grid grid = {.blocks = gpu->sharing.max_blocks, .threads = 256};
    int code = isomem_kernel_launch(call, kernel_empty_packets, grid, isomem_device.stream, view);
    if (code || (code = isomem_device_zero(call, view->header, (size_t)(view->packets - (char *)view->header))) ||
        (code = isomem_device_copy(call, view->header->signatures, signatures, sizeof signatures)) ||
        (code = isomem_device_copy(call, view->header->running, running, sizeof running)) ||
        (code = isomem_device_copy(call, view->header->pes, pes, sizeof pes)) ||
        (code = isomem_device_copy(call, view->counters, &counters, sizeof counters)) ||
        (code = isomem_descriptor_upload(team, call)))
        return code;
    /* Device calls know only the world's heap. */
    return team->job->alone ? SHMEMX_SUCCESS
                            : isomem_device_copy(call, &tables->views[team->slot], &gpu->whole, sizeof *view);
}

static int open_order(const char *call, struct isomem_stream_order *order) {
    int code = ISOMEM_CUDA(call, cuEventCreate, &order->changed_stream, CU_EVENT_UNTIMED);
    if (code || !isomem_is_confined(isomem_device.own) ||
        (code = ISOMEM_CUDA(call, cuEventCreate, &order->branched, CU_EVENT_UNTIMED)))
        return code;
    return ISOMEM_CUDA(call, cuStreamCreate, &order->branch, CU_STREAM_FLAG_NON_BLOCKING);
}

static void close_order(const struct isomem_stream_order *order) {
    if (order->changed_stream)
        isomem_cuda.cuEventDestroy(order->changed_stream);
    if (order->branched)
        isomem_cuda.cuEventDestroy(order->branched);
    if (order->branch)
        isomem_cuda.cuStreamDestroy(order->branch);
}

int isomem_gpu_team_create(struct isomem_team *team, const char *call) {
    const struct isomem_gpu_heap *heap = team->job->gpu_heap;
    const size_t bytes =
        isomem_clamp(isomem_scratch_bytes(team->handle, heap->provider) / heap->granule, 1, SIZE_MAX) * heap->granule;
    struct isomem_gpu_team *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return isomem_team_agree(team, call, isomem_out_of_memory(call));
    pthread_mutex_init(&gpu->launching, NULL);
    team->gpu = gpu;
    isomem_room_add_team(team);
    const bool on_host = heap->has_host_scratch && isomem_worst_link(team) == ISOMEM_LINK_BRIDGE;
    const enum isomem_segment_use use = on_host ? ISOMEM_FOR_HOST_SCRATCH : ISOMEM_FOR_SCRATCH;
    int code = isomem_team_agree(team, call, open_order(call, &gpu->order));
    if (!code && !(code = isomem_segment_create(team, call, bytes, 1, use, &gpu->scratch))) {
        describe(team, gpu);
        code = isomem_team_agree(team, call, isomem_gpu_team_reset(team, call));
    }
    return code;
}

int isomem_require_scratch(const struct isomem_team *team, const char *call) {
    const int code = isomem_require_gpu(team->job, call);
    if (code || !team->gpu->suspended)
        return code;
    return isomem_fail(SHMEMX_ERROR_NOT_INITIALIZED, call,
                       "team %s is suspended; call shmemx_team_resume on every PE first", team->name);
}

void isomem_await_counter(const uint64_t *counter, uint64_t value) {
    uint64_t now = 0;
    for (int micros = 10;
         !isomem_device_copy("shmem_team_destroy", &now, counter, sizeof now) && (int64_t)(now - value) < 0;
         micros = micros < 2000 ? 2 * micros : micros)
        isomem_sleep(1e-6 * micros);
}

/* Waiting for the whole GPU could mean waiting for another team's call, which the program is about to abort too. */
void isomem_gpu_team_await_calls(const struct isomem_team *team) {
    const struct isomem_gpu_team *gpu = team->gpu;
    if (gpu->has_unseen_users || !team->job->alone)
        isomem_cuda.cuCtxSynchronize();
    else if (gpu->order.used)
        isomem_await_counter(&gpu->view.counters->eager_blocks, gpu->order.eager_blocks);
}

void isomem_gpu_team_withdraw(const struct isomem_team *team) {
    isomem_cuda.cuMemsetD8Async((uintptr_t)&tables->views[team->slot], 0, sizeof *tables->views, isomem_device.stream);
    isomem_cuda.cuStreamSynchronize(isomem_device.stream);
}

void isomem_gpu_team_destroy(struct isomem_team *team) {
    isomem_room_remove_team(team);
    isomem_status_page_resign(team);
    isomem_gpu_team_withdraw(team);
    isomem_segments_destroy_all(team);
    close_order(&team->gpu->order);
    isomem_table_free(&team->gpu->tuned);
    pthread_mutex_destroy(&team->gpu->launching);
    free(team->gpu);
    team->gpu = NULL;
}
