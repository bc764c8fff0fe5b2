#include "adopt.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/job.h"
#include "core/settings.h"
#include "gpu/feature.h"
#include "gpu/team.h"
#include "store.h"
#include <string.h>

enum { MODEL_BYTES = 96 };

/* In the form in which the parser gives it back. */
static void tidy_model(char *model) {
    char *to = model;
    for (const char *from = model; *from; from++)
        if (*from > ' ' && *from <= '~' && *from != '#')
            *to++ = *from;
        else if (to > model && to[-1] != ' ')
            *to++ = ' ';
    to[to > model && to[-1] == ' ' ? -1 : 0] = '\0';
}

static int name_gpu(const char *call, char *model) {
    const int code = ISOMEM_CUDA(call, cuDeviceGetName, model, MODEL_BYTES - 1, isomem_device.ordinal);
    tidy_model(model);
    if (!model[0])
        (void)snprintf(model, MODEL_BYTES, "unnamed");
    return code;
}

int isomem_team_tuning_key(struct isomem_team *team, const char *call, struct isomem_tuning_key *key) {
    char mine[MODEL_BYTES] = "", all[ISOMEM_MAX_GPU_PES][MODEL_BYTES];
    int code = isomem_team_agree(team, call, name_gpu(call, mine));
    if (code || (code = isomem_team_exchange(team, call, mine, all, sizeof mine)))
        return code;
    memset(key, 0, sizeof *key);
    char *models = key->values[ISOMEM_KEY_GPU];
    for (int rank = 0; rank < team->size; rank++) {
        bool is_new = true;
        for (int earlier = 0; earlier < rank; earlier++)
            is_new &= strcmp(all[earlier], all[rank]) != 0;
        const size_t used = strlen(models);
        if (is_new)
            (void)snprintf(models + used, ISOMEM_KEY_BYTES - used, "%s%s", used ? " + " : "", all[rank]);
    }
    tidy_model(models); /* it may have been cut off at a space */
    (void)snprintf(key->values[ISOMEM_KEY_PES], ISOMEM_KEY_BYTES, "%d", team->size);
    (void)snprintf(key->values[ISOMEM_KEY_TOPOLOGY], ISOMEM_KEY_BYTES, "gpus=%d link=%s blocks=%d threads=%d",
                   team->gpu->gpus, isomem_link_name(team->gpu->profile.link), team->gpu->sharing.max_blocks,
                   team->gpu->sharing.resident_threads);
    return SHMEMX_SUCCESS;
}

/* Blames the table that comes nearest. */
static void explain_no_table(const char *name, const struct isomem_tuning_file *file,
                             const struct isomem_tuning_key *key, char *warning) {
    const struct isomem_keyed_table *nearest = file->tables;
    if (!file->count)
        return;
    for (size_t i = 1; i < file->count; i++)
        if (isomem_key_difference(&file->tables[i].key, key) > isomem_key_difference(&nearest->key, key))
            nearest = &file->tables[i];
    const unsigned field = isomem_key_difference(&nearest->key, key);
    (void)snprintf(warning, ISOMEM_MESSAGE_BYTES,
                   "the tuning file %.300s has no table for this job: line %u: %s is \"%s\", and here it is \"%s\"",
                   name, nearest->key_lines[field], isomem_key_field_name(field), nearest->key.values[field],
                   key->values[field]);
}

/* Leaves this PE's table for the key in `table`, or says in `warning` why there is none. Returns whether there is. */
static bool read_own_table(const char *call, const struct isomem_tuning_key *key, struct isomem_tuning_path *path,
                           struct isomem_tuned_table *table, char *warning) {
    if (isomem_tuning_locate(call, isomem_settings.tuning_file, path) && !path->in_cache)
        (void)snprintf(warning, ISOMEM_MESSAGE_BYTES, "ignoring SHMEMX_TUNING_FILE, which is too long for a path");
    if (!path->name[0])
        return false;
    struct isomem_tuning_file file;
    const bool good = isomem_tuning_load(path->name, &file);
    const struct isomem_keyed_table *found = isomem_tuning_find(&file, key);
    if (found) {
        *table = found->table;
        file.tables[found - file.tables].table = (struct isomem_tuned_table){0};
    } else if (good) {
        explain_no_table(path->name, &file, key, warning);
    } else if (file.state != ISOMEM_FILE_ABSENT || !path->in_cache) {
        (void)snprintf(warning, ISOMEM_MESSAGE_BYTES, "ignoring the tuning file %.400s: %s", path->name, file.problem);
    }
    isomem_tuning_file_free(&file);
    return found != NULL;
}

/* What a PE tells the others of its file. */
struct summary {
    uint64_t has_table, rows, table_hash, warning_hash;
};

_Static_assert(sizeof(struct isomem_tuned_row) == 32, "a row has no padding, so its bytes can be hashed");

static struct summary summarise(bool has_table, struct isomem_tuned_table *table, const char *warning) {
    struct summary summary = {has_table, table->count, 0, isomem_hash(warning, strlen(warning))};
    for (size_t i = 0; i < table->count; i++) {
        table->rows[i].line = 0; /* comments make no difference */
        summary.table_hash = 31 * summary.table_hash + isomem_hash(&table->rows[i], sizeof *table->rows);
    }
    return summary;
}

static int broadcast_table(struct isomem_team *team, const char *call, int root, size_t count,
                           struct isomem_tuned_table *table) {
    enum { BATCH = 8 };
    struct isomem_tuned_row mine[BATCH], all[ISOMEM_MAX_GPU_PES][BATCH];
    bool has_memory = true;
    if (team->my_rank != root)
        isomem_table_free(table);
    for (size_t done = 0; done < count; done += BATCH) {
        const size_t rows = count - done < BATCH ? count - done : BATCH;
        memset(mine, 0, sizeof mine);
        if (team->my_rank == root)
            memcpy(mine, table->rows + done, rows * sizeof *mine);
        const int code = isomem_team_exchange(team, call, mine, all, sizeof mine);
        if (code)
            return code;
        for (size_t i = 0; i < rows && team->my_rank != root; i++)
            has_memory &= isomem_table_add(table, all[root][i]);
    }
    return isomem_team_agree(team, call, has_memory ? SHMEMX_SUCCESS : isomem_out_of_memory(call));
}

/* Only the job's first team warns, and each warning comes from one PE. Other teams often have no table. */
static void warn_once(const struct isomem_team *team, const char *call, const struct summary *all, int root,
                      const char *name, const char *warning) {
    static atomic_uint warned_in_start;
    const struct summary *mine = &all[team->my_rank];
    static atomic_flag warned_alone = ATOMIC_FLAG_INIT;
    if (team->job->alone ? atomic_flag_test_and_set(&warned_alone)
                         : atomic_exchange(&warned_in_start, isomem_job.start) == isomem_job.start)
        return;
    for (int rank = 0; rank < team->my_rank; rank++)
        if (!memcmp(&all[rank], mine, sizeof *mine))
            return;
    if (*warning && root < 0)
        isomem_warn(call, "%s; the built-in rule applies", warning);
    else if (*warning)
        isomem_warn(call, "%s; the table of PE %d applies", warning, team->pes[root]);
    else if (mine->has_table && mine->table_hash != all[root].table_hash)
        isomem_warn(call, "the table in the tuning file %.400s differs from that of PE %d, which applies", name,
                    team->pes[root]);
}

/* Collective over a team that has just got its scratch. Every PE reads its own tuning file, and all take the table of
 * the first that has one for the team. A file that cannot be used gets a warning, and is no error. */
static int adopt_table(struct isomem_team *team, const char *call) {
    if (!isomem_team_is_tunable(team))
        return SHMEMX_SUCCESS;
    struct isomem_tuning_key key;
    int code = isomem_team_tuning_key(team, call, &key);
    if (code)
        return code;
    struct isomem_tuned_table *table = &team->gpu->tuned;
    struct isomem_tuning_path path;
    char warning[ISOMEM_MESSAGE_BYTES] = "";
    const bool has_table = read_own_table(call, &key, &path, table, warning);
    struct summary mine = summarise(has_table, table, warning), all[ISOMEM_MAX_GPU_PES];
    if ((code = isomem_team_exchange(team, call, &mine, all, sizeof mine)))
        return code;
    int root = -1;
    bool alike = true;
    for (int rank = team->size - 1; rank >= 0; rank--) {
        root = all[rank].has_table ? rank : root;
        alike &= all[rank].rows == mine.rows && all[rank].table_hash == mine.table_hash;
    }
    warn_once(team, call, all, root, path.name, warning);
    if (!alike)
        code = broadcast_table(team, call, root, all[root].rows, table);
    if (!code && root >= 0)
        isomem_debug(call, "team %s takes %zu tuned rows from the file of PE %d", team->name, table->count,
                     team->pes[root]);
    return code;
}

const struct isomem_feature isomem_tune_feature = {.add_team = adopt_table};
