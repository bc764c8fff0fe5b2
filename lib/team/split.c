/* Making teams of the PEs of others, and destroying them. */
#include "bootstrap/rendezvous.h"
#include "control_area.h"
#include "core/api.h"
#include "embedding.h"
#include "registry.h"
#include "round.h"
#include <stdlib.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

/* The ranks in the parent of the team that this PE is to join: those listed, or else start, start + stride, ... */
struct selection {
    int size;
    int start;
    int stride;
    const int *list;
};

struct offer {
    int slot;
    uint64_t generation;
    uint64_t order;
};

static int parent_rank(const struct selection *selection, int rank) {
    return selection->list ? selection->list[rank] : selection->start + rank * selection->stride;
}

/* Unique in the job, and above the orders of the predefined teams. */
static uint64_t next_order(void) {
    static _Atomic uint64_t made;
    return (atomic_fetch_add(&made, 1) + 2) * (uint64_t)isomem_job.n_pes + (uint64_t)isomem_job.my_pe;
}

static struct offer make_offer(const struct isomem_team *team) {
    return (struct offer){team->slot, isomem_control_block_of(&isomem_job, isomem_job.my_pe, team->slot)->generation,
                          next_order()};
}

static void take_offer(struct isomem_team *team, int rank, int pe, const struct offer *offer) {
    isomem_team_add_member(team, rank, pe, offer->slot, offer->generation);
    if (rank == 0)
        team->order = offer->order;
}

static int swap_offers(struct isomem_team *parent, const struct isomem_round_signature *signature,
                       const struct selection *selection, struct isomem_team *team) {
    struct offer mine = {0};
    if (team)
        mine = make_offer(team);
    int code = isomem_round(parent, signature, &mine, sizeof mine);
    for (int rank = 0; team && !code && rank < team->size; rank++) {
        const struct offer *offer = isomem_round_data(parent, parent_rank(selection, rank), sizeof mine);
        take_offer(team, rank, parent->pes[parent_rank(selection, rank)], offer);
    }
    return code;
}

static void destroy(struct isomem_team *team) {
    if (team->job->alone) {
        isomem_team_hooks->destroy_alone(team);
        return;
    }
    isomem_team_hooks->destroy(team);
    isomem_team_close(team);
}

/* Sets *result even if the team then fails, and must be destroyed. */
static int create_in_world(struct isomem_team *parent, const struct isomem_round_signature *signature,
                           const struct selection *selection, int my_rank, struct isomem_team **result) {
    struct isomem_team *team =
        my_rank < 0 ? NULL : isomem_team_reserve(&isomem_job, signature->call, selection->size, false);
    int code = isomem_round_agree(parent, signature, my_rank >= 0 && !team ? SHMEMX_ERROR_OUT_OF_MEMORY : 0);
    if (!code)
        code = swap_offers(parent, signature, selection, team);
    if (code && team)
        isomem_team_close(team);
    if (code || !team)
        return code;
    team->my_rank = my_rank;
    isomem_team_open(*result = team);
    isomem_team_inherit(team, parent);
    return isomem_team_hooks->create(team, signature->call);
}

static int create_alone(struct isomem_team *parent, const char *call, const struct selection *selection,
                        struct isomem_team **team) {
    int *ranks = calloc((size_t)selection->size, sizeof *ranks);
    for (int rank = 0; ranks && rank < selection->size; rank++)
        ranks[rank] = parent_rank(selection, rank);
    const int code = ranks ? isomem_team_hooks->create_alone(parent, call, ranks, selection->size, team)
                           : isomem_out_of_memory(call);
    free(ranks);
    return code;
}

/* Collective over the parent, whose PEs have agreed on the arguments. */
static int create(struct isomem_team *parent, const struct isomem_round_signature *signature,
                  const struct selection *selection, int num_contexts, struct isomem_team **result) {
    int my_rank = selection->size - 1;
    while (my_rank >= 0 && parent_rank(selection, my_rank) != parent->my_rank)
        my_rank--;
    struct isomem_team *team = NULL;
    int code = !parent->job->alone ? create_in_world(parent, signature, selection, my_rank, &team)
               : my_rank >= 0      ? create_alone(parent, signature->call, selection, &team)
                                   : SHMEMX_SUCCESS;
    if (team)
        team->num_contexts = num_contexts;
    code = isomem_round_agree(parent, signature, code);
    if (code && team)
        destroy(team);
    *result = code ? NULL : team;
    return code;
}

static int create_handle(struct isomem_team *parent, const struct isomem_round_signature *signature,
                         const struct selection *selection, int num_contexts, shmem_team_t *handle) {
    struct isomem_team *team = NULL;
    int code = create(parent, signature, selection, num_contexts, &team);
    if (team)
        *handle = team->handle;
    return code;
}

static int check_triplet(const char *call, const struct isomem_team *parent, int start, int stride, int size) {
    long last = start + (long)stride * ((long)size - 1);
    if (size >= 1 && (stride != 0 || size == 1) && start >= 0 && start < parent->size && last >= 0 &&
        last < parent->size)
        return SHMEMX_SUCCESS;
    return isomem_fail(INVALID, call, "start %d, stride %d and size %d must name one or more different PEs in 0..%d",
                       start, stride, size, parent->size - 1);
}

static void clear_result(const char *call, const char *argument, shmem_team_t *result) {
    isomem_require_pointer(call, argument, result);
    *result = SHMEM_TEAM_INVALID;
}

ISOMEM_ROUTINE(int, shmem_team_split_strided)
(shmem_team_t parent_team, int start, int stride, int size, const shmem_team_config_t *config, long config_mask,
 shmem_team_t *new_team) {
    struct isomem_team *parent = isomem_team_or_null(__func__, parent_team);
    clear_result(__func__, "new_team", new_team);
    if (!parent)
        return INVALID;
    int num_contexts = 0;
    int code = check_triplet(__func__, parent, start, stride, size);
    if (!code)
        code = isomem_read_team_config(__func__, config, config_mask, &num_contexts);
    struct isomem_round_signature signature = ISOMEM_HOST_SIGNATURE(__func__, SPLIT_STRIDED, .src = (uint64_t)start,
                                                                    .dest = (uint64_t)stride, .count = (uint64_t)size);
    code = isomem_round_agree(parent, &signature, code);
    struct selection selection = {size, start, stride, NULL};
    return code ? code : create_handle(parent, &signature, &selection, num_contexts, new_team);
}

ISOMEM_ROUTINE(int, shmem_team_split_2d)
(shmem_team_t parent_team, int xrange, const shmem_team_config_t *xaxis_config, long xaxis_mask,
 shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team) {
    struct isomem_team *parent = isomem_team_or_null(__func__, parent_team);
    clear_result(__func__, "xaxis_team", xaxis_team);
    clear_result(__func__, "yaxis_team", yaxis_team);
    if (!parent)
        return INVALID;
    int x_contexts = 0;
    int y_contexts = 0;
    int code = xrange < 1 ? isomem_fail(INVALID, __func__, "xrange is %d, allowed 1 or more", xrange)
                          : isomem_read_team_config(__func__, xaxis_config, xaxis_mask, &x_contexts);
    if (!code)
        code = isomem_read_team_config(__func__, yaxis_config, yaxis_mask, &y_contexts);
    struct isomem_round_signature signature = ISOMEM_HOST_SIGNATURE(__func__, SPLIT_2D, .count = (uint64_t)xrange);
    code = isomem_round_agree(parent, &signature, code);
    if (code || xrange < 1)
        return code;
    int width = xrange < parent->size ? xrange : parent->size;
    int x = parent->my_rank % width;
    int row_start = parent->my_rank - x;
    struct selection row = {parent->size - row_start < width ? parent->size - row_start : width, row_start, 1, NULL};
    struct selection column = {(parent->size - x + width - 1) / width, x, width, NULL};
    struct isomem_team *row_team = NULL;
    code = create(parent, &signature, &row, x_contexts, &row_team);
    if (!row_team)
        return code;
    code = create_handle(parent, &signature, &column, y_contexts, yaxis_team);
    if (code)
        destroy(row_team);
    else
        *xaxis_team = row_team->handle;
    return code;
}

static int check_list(const char *call, const struct isomem_team *parent, const char *name, const int *pes, int npes) {
    if (npes < 1 || npes > parent->size)
        return isomem_fail(INVALID, call, "n%s is %d, allowed 1..%d", name, npes, parent->size);
    if (!pes)
        return isomem_fail(INVALID, call, "%s is null", name);
    for (int index = 0; index < npes; index++) {
        if (pes[index] < 0 || pes[index] >= parent->size)
            return isomem_fail(INVALID, call, "%s[%d] is %d, allowed 0..%d", name, index, pes[index], parent->size - 1);
        for (int earlier = 0; earlier < index; earlier++)
            if (pes[earlier] == pes[index])
                return isomem_fail(INVALID, call, "%s[%d] and %s[%d] are both %d", name, earlier, name, index,
                                   pes[index]);
    }
    return SHMEMX_SUCCESS;
}

static int compare_lists(struct isomem_team *parent, const struct isomem_round_signature *signature, const int *pes,
                         int npes) {
    size_t bytes = (size_t)npes * sizeof *pes;
    int code = isomem_round(parent, signature, pes, bytes);
    for (int rank = 0; rank < parent->size && !code; rank++) {
        const int *theirs = isomem_round_data(parent, rank, bytes);
        for (int index = 0; index < npes && !code; index++)
            if (theirs[index] != pes[index])
                code = isomem_team_raise(parent, SHMEMX_ERROR_MISMATCH, signature->call,
                                         "mismatch on team %s: pes[%d] is %d on PE %d, but %d on PE %d", parent->name,
                                         index, pes[index], isomem_own_pe(parent), theirs[index], parent->pes[rank]);
    }
    return code;
}

int shmemx_team_from_pes(shmem_team_t parent, const int *pes, int npes, shmem_team_t *team) {
    struct isomem_team *found = NULL;
    if (team)
        *team = SHMEM_TEAM_INVALID;
    int code = isomem_team_find(__func__, parent, &found);
    if (code)
        return code;
    code = team ? check_list(__func__, found, "pes", pes, npes) : isomem_fail(INVALID, __func__, "team is null");
    struct isomem_round_signature signature = ISOMEM_HOST_SIGNATURE(__func__, FROM_PES, .count = (uint64_t)npes);
    code = isomem_round_agree(found, &signature, code);
    if (code || !team || !pes)
        return code;
    code = compare_lists(found, &signature, pes, npes);
    return code ? code : create_handle(found, &signature, &(struct selection){.size = npes, .list = pes}, 0, team);
}

struct member {
    int pe; /* -1 if it has no room for another team */
    struct offer offer;
};

static int check_members(const char *call, const struct member *members, int count) {
    for (int rank = 0; rank < count; rank++) {
        if (members[rank].pe < 0)
            return isomem_fail(SHMEMX_ERROR_OUT_OF_MEMORY, call, "rank %d has no room for another team", rank);
        for (int earlier = 0; earlier < rank; earlier++)
            if (members[earlier].pe == members[rank].pe)
                return isomem_fail(INVALID, call, "ranks %d and %d are both PE %d", earlier, rank, members[rank].pe);
    }
    return SHMEMX_SUCCESS;
}

/* A PE that has no team still comes, so that the others hear why. */
static int meet_members(const char *call, const shmemx_init_attr_t *attr, struct isomem_team *team) {
    struct isomem_rendezvous meeting;
    struct member mine = {-1, {0}}, *members = calloc((size_t)attr->nranks, sizeof *members);
    if (!members)
        return isomem_out_of_memory(call);
    if (team)
        mine = (struct member){isomem_job.my_pe, make_offer(team)};
    int code = isomem_rendezvous_open(&meeting, call, attr, isomem_job.timeout);
    if (!code) {
        code = isomem_rendezvous_allgather(&meeting, call, &mine, members, sizeof mine);
        isomem_rendezvous_close(&meeting);
    }
    code = code ? code : check_members(call, members, attr->nranks);
    for (int rank = 0; team && rank < attr->nranks && !code; rank++)
        take_offer(team, rank, members[rank].pe, &members[rank].offer);
    free(members);
    return code;
}

int isomem_team_join(const char *call, const shmemx_init_attr_t *attr, int num_contexts, shmem_team_t *handle) {
    if (attr->nranks < 1 || attr->nranks > isomem_job.n_pes || attr->rank < 0 || attr->rank >= attr->nranks)
        return isomem_fail(INVALID, call, "this PE is to be number %d of %d, allowed a team of 1..%d PEs", attr->rank,
                           attr->nranks, isomem_job.n_pes);
    struct isomem_team *team = isomem_team_reserve(&isomem_job, call, attr->nranks, false);
    int code = meet_members(call, attr, team);
    if (code && team)
        isomem_team_close(team);
    if (code || !team)
        return code;
    team->my_rank = attr->rank;
    team->num_contexts = num_contexts;
    isomem_team_open(team);
    isomem_team_inherit(team, isomem_team_world());
    if ((code = isomem_team_hooks->create(team, call)))
        destroy(team);
    else
        *handle = team->handle;
    return code;
}

struct choice {
    int color, key, rank;
};

static int by_key(const void *left, const void *right) {
    const struct choice *one = left, *other = right;
    return one->key != other->key ? (one->key > other->key) - (one->key < other->key) : one->rank - other->rank;
}

int shmemx_team_split(shmem_team_t parent, int color, int key, shmem_team_t *team) {
    struct isomem_team *found = NULL;
    if (team)
        *team = SHMEM_TEAM_INVALID;
    int code = isomem_team_find(__func__, parent, &found), count = 0;
    if (code)
        return code;
    const struct isomem_round_signature signature = ISOMEM_HOST_SIGNATURE(__func__, SPLIT_BY_COLOR, );
    struct choice mine = {color, key, found->my_rank}, *same = calloc((size_t)found->size, sizeof *same);
    int *ranks = calloc((size_t)found->size, sizeof *ranks);
    code = !team           ? isomem_fail(INVALID, __func__, "team is null")
           : same && ranks ? SHMEMX_SUCCESS
                           : isomem_out_of_memory(__func__);
    if (!(code = isomem_round_agree(found, &signature, code)) && team && same && ranks &&
        !(code = isomem_round(found, &signature, &mine, sizeof mine))) {
        for (int rank = 0; rank < found->size && color >= 0; rank++) {
            same[count] = *(const struct choice *)isomem_round_data(found, rank, sizeof mine);
            count += same[count].color == color;
        }
        qsort(same, (size_t)count, sizeof *same, by_key);
        for (int rank = 0; rank < count; rank++)
            ranks[rank] = same[rank].rank;
        code = create_handle(found, &signature, &(struct selection){.size = count, .list = ranks}, 0, team);
    }
    free(same), free(ranks);
    return code;
}

static int list_the_rest(const char *call, const struct isomem_team *team, const int *excluded, int nexcluded,
                         int *ranks) {
    int code = nexcluded ? check_list(call, team, "excluded", excluded, nexcluded) : SHMEMX_SUCCESS;
    for (int rank = 0, count = 0; rank < team->size && !code; rank++) {
        int index = 0;
        while (index < nexcluded && excluded[index] != rank)
            index++;
        if (index == nexcluded)
            ranks[count++] = rank;
        else if (rank == team->my_rank)
            code = isomem_fail(INVALID, call, "excluded[%d] is %d, which is this PE; only the rest make the call",
                               index, rank);
    }
    return code;
}

int shmemx_team_shrink(shmem_team_t team, const int *excluded, int nexcluded, shmem_team_t *rest) {
    struct isomem_team *found = NULL, *made = NULL;
    if (!rest)
        return isomem_fail(INVALID, __func__, "rest is null");
    *rest = SHMEM_TEAM_INVALID;
    int code = isomem_team_find(__func__, team, &found);
    if (code)
        return code;
    int *ranks = calloc((size_t)found->size, sizeof *ranks);
    code = ranks ? list_the_rest(__func__, found, excluded, nexcluded, ranks) : isomem_out_of_memory(__func__);
    if (!code && !(code = isomem_team_hooks->create_alone(found, __func__, ranks, found->size - nexcluded, &made)))
        *rest = made->handle;
    free(ranks);
    return code;
}

ISOMEM_ROUTINE(void, shmem_team_destroy)(shmem_team_t team) {
    if (team == SHMEM_TEAM_INVALID) /* as when a program cleans up after an error, which it has yet to read */
        return;
    struct isomem_team *found = isomem_team_or_null(__func__, team);
    if (team == SHMEM_TEAM_WORLD || team == SHMEM_TEAM_SHARED)
        isomem_fatal(__func__, "team is the predefined %s team, which cannot be destroyed", found->name);
    destroy(found);
}
