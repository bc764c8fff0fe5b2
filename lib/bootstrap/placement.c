#include "placement.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/settings.h"
#include <hwloc.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { CPU_WORDS = sizeof((struct isomem_place *)0)->cpus / sizeof(unsigned long) };

static struct isomem_place *local_places;
static int local_count;
static int my_index;

/* The same for "0,1" and "1,0". */
static uint64_t hash_list(const char *list) {
    uint64_t hash = list != NULL;
    while (list && *list) {
        size_t length = strcspn(list, ",");
        hash += isomem_hash(list, length);
        list += length + (list[length] == ',');
    }
    return hash;
}

void isomem_placement_describe(struct isomem_place *mine) {
    if (sched_getaffinity(0, sizeof mine->cpus, (cpu_set_t *)mine->cpus))
        memset(mine->cpus, 0xff, sizeof mine->cpus);
    mine->visible_gpus = hash_list(getenv("CUDA_VISIBLE_DEVICES"));
}

bool isomem_placement_remember(const struct isomem_place *places, int count, int mine) {
    free(local_places);
    local_places = count ? malloc((size_t)count * sizeof *places) : NULL;
    local_count = local_places ? count : 0;
    my_index = mine;
    if (local_places)
        memcpy(local_places, places, (size_t)count * sizeof *places);
    return local_count == count;
}

bool isomem_placement_is_crowded(const struct isomem_place *places, int count) {
    int cpus = 0;
    for (int word = 0; word < CPU_WORDS; word++) {
        unsigned long used = 0;
        for (int index = 0; index < count; index++)
            used |= places[index].cpus[word];
        cpus += __builtin_popcountl(used);
    }
    return count > cpus;
}

/* Null on failure. PCI devices and bridges alone are asked for, which keeps hwloc from starting any GPU library. */
static hwloc_topology_t load_topology(void) {
    hwloc_topology_t topology = NULL;
    if (hwloc_topology_init(&topology))
        return NULL;
    if (hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL) ||
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL) ||
        hwloc_topology_load(topology)) {
        hwloc_topology_destroy(topology);
        return NULL;
    }
    return topology;
}

/* The part of the machine that a GPU hangs from, or null. */
static hwloc_obj_t find_home(hwloc_topology_t topology, const char *bus_id) {
    hwloc_obj_t device = topology ? hwloc_get_pcidev_by_busidstring(topology, bus_id) : NULL;
    return device ? hwloc_get_non_io_ancestor_obj(topology, device) : NULL;
}

struct gpu {
    const char *bus_id;
    int index;
    int users;
    hwloc_obj_t home;
};

static bool is_local(const struct isomem_place *place, const struct gpu *gpu) {
    for (unsigned word = 0; gpu->home && word < CPU_WORDS; word++)
        if (place->cpus[word] & ~hwloc_bitmap_to_ith_ulong(gpu->home->cpuset, word))
            return false;
    return gpu->home;
}

static int compare_bus_ids(const void *left, const void *right) {
    return strcasecmp(((const struct gpu *)left)->bus_id, ((const struct gpu *)right)->bus_id);
}

/* Every PE works out the whole assignment, in the same way: first those that can have a GPU nearby, then the rest. */
static int assign(struct gpu *gpus, int count, bool *placed) {
    int sharers = 0;
    for (int index = 0; index < local_count; index++) {
        placed[index] = local_places[index].visible_gpus != local_places[my_index].visible_gpus;
        sharers += !placed[index];
    }
    int share = sharers / count;
    int spare = sharers % count;
    for (int step = 0; step < 2 * local_count; step++) {
        int index = step % local_count;
        struct gpu *best = NULL;
        for (struct gpu *gpu = gpus; gpu < gpus + count && !placed[index]; gpu++) {
            bool has_room = gpu->users < share + (spare > 0);
            if (has_room && (step >= local_count || is_local(&local_places[index], gpu)) &&
                (!best || gpu->users < best->users))
                best = gpu;
        }
        if (!best)
            continue;
        if (index == my_index)
            return best->index;
        spare -= best->users++ == share;
        placed[index] = true;
    }
    return 0;
}

static int choose_gpu(hwloc_topology_t topology, const char *const *bus_ids, int count) {
    int chosen = my_index % count;
    struct gpu *gpus = calloc((size_t)count, sizeof *gpus);
    bool *placed = calloc((size_t)local_count, sizeof *placed);
    if (gpus && placed) {
        for (int index = 0; index < count; index++)
            gpus[index] = (struct gpu){bus_ids[index], index, 0, find_home(topology, bus_ids[index])};
        qsort(gpus, (size_t)count, sizeof *gpus, compare_bus_ids);
        chosen = assign(gpus, count, placed);
    }
    free(placed);
    free(gpus);
    return chosen;
}

int isomem_placement_choose_gpu(const char *const *bus_ids, int count) {
    if (count <= 1 || local_count == 0)
        return 0;
    hwloc_topology_t topology = load_topology();
    const int chosen = choose_gpu(topology, bus_ids, count);
    if (topology)
        hwloc_topology_destroy(topology);
    return chosen;
}

enum { MOST_GPUS = 64 };

/* In the order of their bus ids, which is hwloc's. */
static int list_gpus(hwloc_topology_t topology, hwloc_obj_t *gpus) {
    enum { NVIDIA = 0x10de, DISPLAY_CLASS = 3 };
    int count = 0;
    for (hwloc_obj_t device = NULL; count < MOST_GPUS && (device = hwloc_get_next_pcidev(topology, device));)
        if (device->attr->pcidev.vendor_id == NVIDIA && device->attr->pcidev.class_id >> 8 == DISPLAY_CLASS)
            gpus[count++] = device;
    return count;
}

/* The one that attaching will choose, found without starting CUDA. That numbers equal GPUs by their bus ids. Null if
 * CUDA_VISIBLE_DEVICES does not go by numbers. */
static hwloc_obj_t foresee_gpu(hwloc_topology_t topology, hwloc_obj_t *gpus, int count) {
    char ids[MOST_GPUS][32];
    const char *bus_ids[MOST_GPUS], *list = getenv("CUDA_VISIBLE_DEVICES");
    hwloc_obj_t visible[MOST_GPUS];
    int seen = 0;
    for (char *end = NULL; seen < count && (!list || *list); seen++) {
        const long number = list ? strtol(list, &end, 10) : seen;
        if (list && (end == list || number < 0 || number >= count))
            break;
        list = list ? end + (*end == ',') : NULL;
        const struct hwloc_pcidev_attr_s *at = &(visible[seen] = gpus[number])->attr->pcidev;
        (void)snprintf(ids[seen], sizeof ids[seen], "%04x:%02x:%02x.%x", at->domain, at->bus, at->dev, at->func);
        bus_ids[seen] = ids[seen];
    }
    return seen == 1 ? visible[0] : seen && local_count ? visible[choose_gpu(topology, bus_ids, seen)] : NULL;
}

/* The steps up from a device to the nearest bridge or part of the machine that holds the other too. */
static int distance(hwloc_obj_t from, hwloc_obj_t to) {
    int steps = 0;
    for (; from; from = from->parent, steps++)
        for (hwloc_obj_t above = to; above; above = above->parent)
            if (above == from)
                return steps;
    return INT_MAX;
}

static uint64_t nearest_nics(hwloc_topology_t topology, hwloc_obj_t gpu, const char *const *nic_bus_ids, int count) {
    uint64_t nearest = 0;
    for (int index = 0, least = INT_MAX - 1; index < count; index++) {
        const int steps = distance(gpu, hwloc_get_pcidev_by_busidstring(topology, nic_bus_ids[index]));
        if (steps < least)
            least = steps, nearest = 0;
        nearest |= (uint64_t)(steps == least) << index;
    }
    return nearest;
}

uint64_t isomem_placement_choose_nics(const char *gpu_bus_id, const char *const *nic_bus_ids, int count) {
    hwloc_topology_t topology = load_topology();
    if (!topology)
        return 0;
    hwloc_obj_t gpus[MOST_GPUS];
    const int gpu_count = list_gpus(topology, gpus);
    hwloc_obj_t mine =
        gpu_bus_id ? hwloc_get_pcidev_by_busidstring(topology, gpu_bus_id) : foresee_gpu(topology, gpus, gpu_count);
    const uint64_t nearest = mine ? nearest_nics(topology, mine, nic_bus_ids, count) : 0;
    int rivals = 0, place = 0; /* among the GPUs that have the same nearest */
    for (int index = 0; index < gpu_count; index++) {
        place = gpus[index] == mine ? rivals : place;
        rivals += nearest_nics(topology, gpus[index], nic_bus_ids, count) == nearest;
    }
    hwloc_topology_destroy(topology);
    const int shares = (int)isomem_clamp((uint64_t)rivals, 1, (uint64_t)__builtin_popcountll(nearest));
    uint64_t chosen = 0;
    for (int index = 0, dealt = 0; index < count; index++)
        if (nearest >> index & 1 && dealt++ % shares == place % shares)
            chosen |= (uint64_t)1 << index;
    return chosen;
}

void isomem_placement_move_near_gpu(const char *bus_id) {
    hwloc_topology_t topology = isomem_settings.bind == ISOMEM_BIND_AUTO ? load_topology() : NULL;
    if (!topology)
        return;
    hwloc_obj_t home = find_home(topology, bus_id);
    hwloc_const_cpuset_t machine = hwloc_topology_get_allowed_cpuset(topology);
    hwloc_bitmap_t bound = hwloc_bitmap_alloc();
    bool unbound =
        bound && !hwloc_get_cpubind(topology, bound, HWLOC_CPUBIND_THREAD) && hwloc_bitmap_isincluded(machine, bound);
    if (unbound && home && !hwloc_bitmap_iszero(home->cpuset) && !hwloc_bitmap_isincluded(machine, home->cpuset)) {
        /* Linux takes new pages from the node that a thread runs on, and from others once that one is full. */
        bool moved = !hwloc_set_cpubind(topology, home->cpuset, HWLOC_CPUBIND_PROCESS);
        isomem_debug("shmemx_gpu_init", "%s to the %d CPUs near GPU %s", moved ? "moved" : "could not move",
                     hwloc_bitmap_weight(home->cpuset), bus_id);
    }
    hwloc_bitmap_free(bound);
    hwloc_topology_destroy(topology);
}
