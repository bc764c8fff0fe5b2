/* Which GPU, NICs, CPUs and NUMA node a PE uses, chosen with hwloc. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* What a PE tells the others at start-up. */
struct isomem_place {
    unsigned long cpus[32];
    uint64_t visible_gpus; /* equal on PEs whose environment shows them the same GPUs */
};

void isomem_placement_describe(struct isomem_place *mine);

/* Keeps a copy of the places of this machine's PEs, until the next call; a count of 0 drops it. False without memory.
 */
bool isomem_placement_remember(const struct isomem_place *places, int count, int mine);

/* Whether the PEs at these places outnumber the CPUs that they may use. */
bool isomem_placement_is_crowded(const struct isomem_place *places, int count);

/* Picks this PE's GPU among those it sees, given their PCI bus ids ("0000:17:00.0") in CUDA's order. PEs that see the
 * same GPUs are spread evenly over them, each near its CPUs where possible. Not collective. Returns an index. */
int isomem_placement_choose_gpu(const char *const *bus_ids, int count);

/* A bit for each of up to 64 NICs that this PE should use: those nearest to its GPU, which GPUs with the same nearest
 * share out. With a null GPU, it takes the one that it is going to choose. 0 if that or the NICs cannot be found. */
uint64_t isomem_placement_choose_nics(const char *gpu_bus_id, const char *const *nic_bus_ids, int count);

/* Moves an unbound process to the CPUs and memory near its GPU, as SHMEMX_BIND allows. Never fails. */
void isomem_placement_move_near_gpu(const char *bus_id);
