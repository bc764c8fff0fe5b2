/* links-test LINK...: the links of the teams {0, 1}, {0, 2} and of the world, then where the world's scratch is. With
 * no arguments it holds the cost model to the thresholds that were measured on one GPU. */
#include "gpu/cost_model.h"
#include "gpu/team.h"
#include <shmemx.h>
#include <stdio.h>
#include <string.h>

static int failures;

static void expect_text(const char *what, const char *found, const char *wanted) {
    if (strcmp(found, wanted) != 0)
        failures++, printf("%s is %s, and should be %s\n", what, found, wanted);
}

static const struct isomem_gpu_team *gpu_side(shmem_team_t handle) {
    struct isomem_team *team = NULL;
    return isomem_team_find("links-test", handle, &team) ? NULL : team->gpu;
}

static void expect_link_of_pair(int stride, const char *wanted) {
    shmem_team_t pair;
    failures += shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, stride, 2, NULL, 0, &pair) != 0;
    if (pair == SHMEM_TEAM_INVALID)
        return;
    expect_text("a pair's link", isomem_link_name(gpu_side(pair)->profile.link), wanted);
    shmem_team_destroy(pair);
}

/* Two algorithms take about as long over a wide range of sizes, so a threshold need not be exact. */
static void expect_near(const char *what, int npes, double modelled, double measured) {
    if (modelled > 3 * measured || 3 * modelled < measured)
        failures++, printf("%s of %d PEs is %.0f in the model, and %.0f as measured\n", what, npes, modelled, measured);
}

/* The costs are those of docs/links.md. Only the allreduce's limits were measured for each size of team. */
static void check_model(int npes) {
    const struct isomem_link_costs one_gpu = {.latency = 0.3, .read = 0.5, .fence = 1.6, .bandwidth = 1700e3};
    const struct isomem_team_shape shape = {npes, npes, 32, UINT32_MAX};
    const struct isomem_profile measured = isomem_profile_for(ISOMEM_LINK_LOCAL, false, shape);
    struct isomem_profile model = measured;
    isomem_apply_costs(&model, one_gpu, shape);
    for (int direct = 0; direct < 2; direct++)
        expect_near("an allreduce's limit", npes, model.allreduce[direct], measured.allreduce[direct]);
    if (npes > 2)
        expect_near("one hop's limit", npes, model.light_one_hop, measured.light_one_hop);
    expect_near("the fused product's k", npes, model.products.fused_most_k, measured.products.fused_most_k);
}

int main(int count, char **arguments) {
    if (count == 1) {
        for (int npes = 2; npes <= 8; npes *= 2)
            check_model(npes);
        return failures != 0;
    }
    shmem_init();
    void *attached = shmemx_gpu_malloc(1);
    if (count != 5 || !attached)
        return 2;
    expect_link_of_pair(1, arguments[1]);
    expect_link_of_pair(2, arguments[2]);
    const struct isomem_gpu_team *world = gpu_side(SHMEM_TEAM_WORLD);
    expect_text("the world's link", isomem_link_name(world->profile.link), arguments[3]);
    expect_text("the scratch's memory", world->scratch->is_on_host ? "host" : "heap", arguments[4]);
    shmem_finalize();
    return failures != 0;
}
