/* Some PCIe topologies claim peer access and then drop the writes. Left alone, that is a hang in the first call. */
#include "core/error.h"
#include "core/job.h"
#include "gpu/launch/kernels.h"
#include "team.h"

ISOMEM_USE_KERNEL(service, write_word);

static uint64_t token(int from, int to) { return 0x150e3e3000000000 | (uint64_t)from << 8 | (uint64_t)to; }

static int broken(const struct isomem_team *team, const char *call, const char *what, int from, int to) {
    return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                       "%s from PE %d's GPU %s to PE %d's GPU %s do not arrive; check the IOMMU and PCIe ACS settings",
                       what, from, team->job->gpus->pes[from].bus_id, to, team->job->gpus->pes[to].bus_id);
}

static int write_to_all(struct isomem_team *team, const char *call, uint64_t *slots) {
    int code = SHMEMX_SUCCESS;
    for (int pe = 0; pe < team->size && !code; pe++) {
        if (!isomem_gpu_maps(team->job, pe))
            continue;
        const struct isomem_word_arguments word = {
            (uint64_t *)isomem_heap_peer(team->job->gpu_heap, slots + team->my_rank, pe), token(team->my_rank, pe),
            false};
        code = isomem_kernel_launch(call, kernel_write_word, ISOMEM_ONE_THREAD, isomem_device.stream, &word);
    }
    return code ? code : ISOMEM_CUDA(call, cuStreamSynchronize, isomem_device.stream);
}

static int read_back(struct isomem_team *team, const char *call, const uint64_t *slots) {
    const int me = team->my_rank;
    uint64_t seen[ISOMEM_MAX_ATTACHED_PES], theirs = 0;
    int code = isomem_device_copy(call, seen, slots, (size_t)team->size * sizeof *seen);
    for (int pe = 0; pe < team->size && !code; pe++)
        if (isomem_gpu_maps(team->job, pe) && seen[pe] != token(pe, me))
            code = broken(team, call, "writes", pe, me);
    for (int pe = 0; pe < team->size && !code; pe++)
        if (isomem_gpu_maps(team->job, pe) &&
            !(code = isomem_device_copy(call, &theirs, isomem_heap_peer(team->job->gpu_heap, slots + pe, pe),
                                        sizeof theirs)) &&
            theirs != token(pe, pe))
            code = broken(team, call, "reads", me, pe);
    return code;
}

int isomem_probe_links(struct isomem_team *team, const char *call) {
    uint64_t *slots = (uint64_t *)team->gpu->view.bulk;
    int code = isomem_team_agree(team, call, isomem_device_zero(call, slots, (size_t)team->size * sizeof *slots));
    if (code || (code = isomem_team_agree(team, call, write_to_all(team, call, slots))))
        return code;
    return isomem_team_agree(team, call, read_back(team, call, slots));
}
