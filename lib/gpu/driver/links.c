#include "links.h"

#include "core/job.h"
#include "core/settings.h"
#include "device.h"
#include "nvml.h"
#include "visibility.h"
#include <stdio.h>

const char *isomem_link_name(enum isomem_link link) {
#define LINK_NAME(name, text) text,
    static const char *const names[] = {ISOMEM_LINKS(LINK_NAME)};
    return names[link];
}

/* Access to a GPU that CUDA hides is left to the probe of the heap. */
static enum isomem_link inspect(const struct isomem_job *job, int pe, struct isomem_links *links) {
    if (isomem_same_gpu(job, pe, job->my_pe))
        return ISOMEM_LINK_LOCAL;
    struct isomem_gpu_pair pair = {false, false, false};
    const bool is_known = isomem_nvml_describe_pair(isomem_device.own->bus_id, job->gpus->pes[pe].bus_id, &pair);
    const int mine = isomem_device.ordinal, theirs = isomem_ordinal_of(job, pe);
    int access = 0, atomics = theirs < 0 && pair.has_atomics;
    if (theirs >= 0 && (isomem_cuda.cuDeviceCanAccessPeer(&access, mine, theirs) != CU_OK || !access))
        links->unreachable = (int16_t)pe;
    else if (theirs >= 0)
        isomem_cuda.cuDeviceGetP2PAttribute(&atomics, CU_P2P_NATIVE_ATOMICS, mine, theirs);
    links->have_atomics &= atomics != 0;
    /* NVLink carries atomics and PCIe as a rule does not, which is all that CUDA tells of a link. */
    if (is_known ? pair.has_nvlink : atomics != 0)
        return ISOMEM_LINK_NVLINK;
    return pair.crosses_cpu ? ISOMEM_LINK_BRIDGE : ISOMEM_LINK_PCIE;
}

int isomem_survey_links(struct isomem_job *job, const char *call) {
    struct isomem_gpus *gpus = job->gpus;
    struct isomem_gpu_facts mine = gpus->pes[job->my_pe];
    mine.links = (struct isomem_links){.unreachable = -1, .have_atomics = true};
    for (int pe = 0; pe < job->n_pes; pe++)
        if (isomem_is_local(job, pe))
            mine.links.kinds[pe % ISOMEM_MAX_GPU_PES] = (uint8_t)inspect(job, pe, &mine.links);
    const int code = isomem_team_exchange(job->team, call, &mine, gpus->pes, sizeof mine);
    gpus->native_atomics = true;
    for (int pe = job->n_pes - 1; pe >= 0 && !code; pe--) {
        const struct isomem_links *links = &gpus->pes[pe].links;
        gpus->native_atomics &= links->have_atomics;
        if (links->unreachable >= 0)
            snprintf(gpus->no_access, sizeof gpus->no_access, "PE %d's GPU %s has no peer access to PE %d's GPU %s", pe,
                     gpus->pes[pe].bus_id, links->unreachable, gpus->pes[links->unreachable].bus_id);
    }
    return code;
}

enum isomem_link isomem_link_between(const struct isomem_job *job, int pe, int other) {
    if (isomem_settings.link && pe != other)
        return (enum isomem_link)(isomem_settings.link - 1);
    if (job->peers[pe].machine != job->peers[other].machine)
        return ISOMEM_LINK_NVLINK;
    return (enum isomem_link)job->gpus->pes[pe].links.kinds[other % ISOMEM_MAX_GPU_PES];
}

enum isomem_link isomem_worst_link(const struct isomem_team *team) {
    const struct isomem_job *job = team->job;
    enum isomem_link worst = ISOMEM_LINK_LOCAL;
    int most_on_a_machine = 0;
    for (int rank = 0; rank < team->size; rank++) {
        const int pe = team->pes[rank];
        int on_its_machine = 0;
        for (int other = 0; other < team->size; other++)
            if (job->fabric || job->peers[team->pes[other]].machine == job->peers[pe].machine) {
                const enum isomem_link link = isomem_link_between(job, pe, team->pes[other]);
                worst = link > worst ? link : worst;
                on_its_machine++;
            }
        most_on_a_machine = on_its_machine > most_on_a_machine ? on_its_machine : most_on_a_machine;
    }
    return worst == ISOMEM_LINK_BRIDGE && most_on_a_machine <= 2 ? ISOMEM_LINK_PCIE : worst;
}
