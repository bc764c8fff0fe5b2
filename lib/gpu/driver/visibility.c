#include "visibility.h"

#include "core/error.h"
#include "core/job.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int isomem_ordinal_of(const struct isomem_job *job, int pe) {
    struct cu_uuid uuid;
    for (int ordinal = 0; isomem_cuda.cuDeviceGetUuid(&uuid, ordinal) == CU_OK; ordinal++)
        if (!memcmp(&uuid, &job->gpus->pes[pe].uuid, sizeof uuid))
            return ordinal;
    return -1;
}

/* CUDA maps the memory of a GPU that only CUDA_VISIBLE_DEVICES hides. It refuses, with every kind of handle, one whose
 * device file the process may not open, which is how Slurm and containers hide them. */
int isomem_explain_hidden_gpu(const struct isomem_job *job, const char *call, int pe, int code) {
    if (!code || code == SHMEMX_ERROR_OUT_OF_MEMORY || isomem_ordinal_of(job, pe) >= 0)
        return code;
    const char *message = shmemx_last_error(), *prefix = strstr(message, call);
    char cause[128];
    (void)snprintf(cause, sizeof cause, "%s", prefix ? prefix + strlen(call) + strlen(": ") : message);
    return isomem_fail(code, call, "PE %d's GPU %s is hidden from PE %d, which cannot map its memory (%s); %s", pe,
                       job->gpus->pes[pe].bus_id, job->my_pe, cause,
                       getenv("SLURM_JOB_ID")
                           ? "ask Slurm for --gpus-per-node in place of --gpus-per-task, or give srun "
                             "--gres-flags=allow-task-sharing"
                           : "let each PE see the GPUs of all PEs on its machine, in its container and in "
                             "CUDA_VISIBLE_DEVICES");
}

/* The visible GPUs that are left over if all of this machine's PEs have taken GPU 0; otherwise none. */
static int idle_beside_first_gpu(const struct isomem_job *job) {
    int visible = 0;
    for (int pe = 0; pe < job->n_pes; pe++)
        if (isomem_is_local(job, pe) && !isomem_same_gpu(job, pe, job->my_pe))
            return 0;
    const bool crowds = job->n_local > 1 && isomem_device.ordinal == 0;
    return crowds && isomem_cuda.cuDeviceGetCount(&visible) == CU_OK ? visible - 1 : 0;
}

/* CUDA cannot tell a GPU 0 that was chosen from one that became current by default, and the program's memory and
 * streams are on it either way. So the PEs stay there. */
void isomem_warn_of_placement(const struct isomem_job *job, const char *call) {
    if (job->my_pe != 0)
        return;
    const int idle = idle_beside_first_gpu(job);
    if (idle)
        isomem_warn(call,
                    "all %d PEs of this machine use GPU 0, and none the other %d that CUDA sees; an earlier call such "
                    "as cudaMalloc makes GPU 0 current, so %s",
                    job->n_local, idle,
                    job->alone ? "call cudaSetDevice with each process's own GPU first"
                               : "call cudaSetDevice(shmemx_gpu_device()) after shmem_init and before any other CUDA "
                                 "call");
    else if (job->gpus->pes[0].sharers > 1 && !job->gpus->pes[0].mps)
        isomem_warn(call, "PEs share a GPU without MPS, so each wait between them takes milliseconds; use isomem-run");
    if (job->partitioned_from)
        isomem_warn(call,
                    "PEs 0 and %d are on one computer but in different network or process namespaces, so their GPUs "
                    "talk through the network; run a computer's PEs in one container",
                    job->partitioned_from);
}
