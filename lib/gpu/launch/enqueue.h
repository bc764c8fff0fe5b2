/* What the host does for every GPU collective. */
#pragma once
#include "gpu/team.h"
#include "kernels.h"
#include "room.h"
#include <shmem/collectives.h>

/* Checks the options' blocks and threads against the team's limits. */
int isomem_check_grid(const char *call, const struct isomem_team *team, const shmemx_options_t *options);

/* Enqueues a collective behind the team's earlier ones, whichever stream they went to. `launch` is part of `arguments`;
 * the caller has filled in its signature, which gives the grid, and its parts. */
int isomem_enqueue(const char *call, struct isomem_team *team, cudaStream_t stream, cu_function kernel,
                   struct isomem_launch *launch, const void *arguments);

/* A kernel counts itself as finished once its stores are visible on its GPU. After a wait for that count, this waits
 * until they have landed, or the context has failed, so that the host may copy or unmap their memory. */
void isomem_await_stores(const struct isomem_gpu_team *gpu);

/* For calls that keep an order of their own, in the library's context. */
int isomem_find_place(const char *call, cudaStream_t stream, struct isomem_place_of_call *place);

/* Of a stream that is being captured: what its next node will follow; and one more such node. */
int isomem_last_nodes(const char *call, cudaStream_t stream, const cu_graph_node **nodes, size_t *count);
int isomem_depend_on(const char *call, cudaStream_t stream, cu_graph_node node);

/* Launches a kernel that takes part in the team's calls. A fence waits for all earlier writes of its memory
 * synchronisation domain, so a team that writes across links uses CUDA's remote domain, where it does not hold up the
 * fences of the program's kernels. Fences of GPU scope order nothing between domains: kernels that wait for each other
 * by the team's counters must all be launched here. */
int isomem_team_launch(const char *call, const struct isomem_gpu_team *gpu, cu_function kernel, struct isomem_grid grid,
                       cudaStream_t stream, const void *arguments);
