/* shmemx_send, shmemx_recv and shmemx_exchange: their checks. */
#include "messages.h"

#include "core/tagged.h"
#include "device/messages/layout.h"
#include "gpu/buffer.h"
#include <stdio.h>
#include <stdlib.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

typedef struct isomem_listed_message listed;

/* The names of a message's arguments. They are only made for an error: that takes longer than the checks. */
struct names {
    char buffer[40], bytes[40], pe[40];
};

static struct names names_of(const listed *message, bool in_array) {
    struct names names = {"dest", "bytes", "pe"};
    const char *array = message->sends ? "sends" : "recvs";
    if (in_array) {
        (void)snprintf(names.buffer, sizeof names.buffer, "%s[%zu].buffer", array, message->index);
        (void)snprintf(names.bytes, sizeof names.bytes, "%s[%zu].bytes", array, message->index);
        (void)snprintf(names.pe, sizeof names.pe, "%s[%zu].pe", array, message->index);
    } else if (message->sends) {
        (void)snprintf(names.buffer, sizeof names.buffer, "src");
    }
    return names;
}

static int check_message(const struct isomem_message_list *list, listed *message, const struct names *names,
                         struct isomem_known_range *known) {
    const size_t most =
        ((size_t)1 << (list->stream == SHMEMX_STREAM_HOST ? ISOMEM_RING_VALUE_BITS : ISOMEM_MESSAGE_BYTES_BITS)) - 1;
    if (message->rank < 0 || message->rank >= list->team->size)
        return isomem_fail(INVALID, list->call, "%s is %d, allowed 0..%d", names->pe, message->rank,
                           list->team->size - 1);
    if (message->bytes > most)
        return isomem_fail(INVALID, list->call, "%s is %zu, allowed 0..%zu", names->bytes, message->bytes, most);
    struct isomem_buffer_kind kind;
    const int code = isomem_check_next_buffer(
        list->call, list->team, list->stream,
        (struct isomem_buffer){names->buffer, message->buffer, message->bytes, 1, NULL}, &kind, known);
    message->is_mapped_by_peers = isomem_peers_map(kind);
    return code;
}

int isomem_by_flow(const void *left, const void *right) {
    const listed *one = left, *other = right;
    return one->sends != other->sends ? one->sends - other->sends
           : one->rank != other->rank ? one->rank - other->rank
                                      : (one->index > other->index) - (one->index < other->index);
}

static void sort_by_flow(const struct isomem_message_list *list) {
    listed *messages = list->messages;
    qsort(messages, list->count, sizeof *messages, isomem_by_flow);
    for (size_t i = 1; i < list->count; i++)
        messages[i].turn = isomem_same_flow(&messages[i - 1], &messages[i]) ? messages[i - 1].turn + 1 : 0;
}

/* A send comes before a receive with the same buffer. */
static int by_address(const void *left, const void *right) {
    const listed *one = left, *other = right;
    return one->buffer != other->buffer ? ((uintptr_t)one->buffer > (uintptr_t)other->buffer ? 1 : -1)
                                        : other->sends - one->sends;
}

static bool is_same_message(const struct isomem_team *team, const listed *one, const listed *other) {
    return one->rank == team->my_rank && other->rank == team->my_rank && one->sends != other->sends &&
           one->turn == other->turn && one->buffer == other->buffer;
}

/* A message to oneself that stays where it is writes nothing new, so it counts as a send. */
static int check_overlaps(const struct isomem_message_list *list) {
    listed *messages = list->messages;
    const listed *furthest[2] = {NULL, NULL}; /* the receive and the send that end last so far */
    qsort(messages, list->count, sizeof *messages, by_address);
    for (size_t i = 0; i < list->count; i++) {
        const listed *message = &messages[i];
        bool reads = message->sends;
        for (size_t before = i; !reads && before-- > 0 && messages[before].buffer == message->buffer;)
            reads = is_same_message(list->team, &messages[before], message);
        for (int kind = 0; kind < (reads ? 1 : 2); kind++) {
            const listed *other = furthest[kind];
            if (other && isomem_overlap(message->buffer, message->bytes, other->buffer, other->bytes))
                return isomem_fail(INVALID, list->call, "%s (%p, %zu bytes) and %s (%p, %zu bytes) overlap",
                                   names_of(other, true).buffer, (void *)other->buffer, other->bytes,
                                   names_of(message, true).buffer, (void *)message->buffer, message->bytes);
        }
        const listed *last = furthest[reads];
        if (message->bytes &&
            (!last || (uintptr_t)message->buffer + message->bytes > (uintptr_t)last->buffer + last->bytes))
            furthest[reads] = message;
    }
    qsort(messages, list->count, sizeof *messages, isomem_by_flow);
    return SHMEMX_SUCCESS;
}

static int check_and_run(struct isomem_message_list *list, bool in_arrays, bool may_overlap) {
    static const struct names unnamed;
    struct isomem_known_range known = {0, 0};
    for (size_t i = 0; i < list->count; i++) {
        if (!check_message(list, &list->messages[i], &unnamed, &known))
            continue;
        const struct names names = names_of(&list->messages[i], in_arrays);
        return check_message(list, &list->messages[i], &names, &known);
    }
    if (!list->count)
        return SHMEMX_SUCCESS;
    sort_by_flow(list);
    const int code = may_overlap ? SHMEMX_SUCCESS : check_overlaps(list);
    return code ? code : list->stream == SHMEMX_STREAM_HOST ? isomem_host_exchange(list) : isomem_gpu_exchange(list);
}

static int start(struct isomem_message_list *list, const char *call, shmem_team_t team, cudaStream_t stream) {
    *list = (struct isomem_message_list){.call = call, .stream = stream};
    int code = isomem_team_find(call, team, &list->team);
    if (code || (code = isomem_team_check(list->team)) || stream == SHMEMX_STREAM_HOST)
        return code;
    return isomem_require_scratch(list->team, call);
}

static int transfer(const char *call, shmem_team_t team, listed message, cudaStream_t stream) {
    struct isomem_message_list list;
    const int code = start(&list, call, team, stream);
    list.messages = &message, list.count = 1;
    return code ? code : check_and_run(&list, false, true);
}

int shmemx_send(shmem_team_t team, const void *src, size_t bytes, int pe, cudaStream_t stream) {
    return transfer(__func__, team, (listed){.buffer = (char *)src, .bytes = bytes, .rank = pe, .sends = true}, stream);
}

int shmemx_recv(shmem_team_t team, void *dest, size_t bytes, int pe, cudaStream_t stream) {
    return transfer(__func__, team, (listed){.buffer = dest, .bytes = bytes, .rank = pe}, stream);
}

static int check_array(const char *call, const char *name, const shmemx_message_t *array, size_t count) {
    enum { MOST = 1 << 24 };
    if (count > MOST)
        return isomem_fail(INVALID, call, "n%s is %zu, allowed 0..%d", name, count, MOST);
    return array || !count ? SHMEMX_SUCCESS
                           : isomem_fail(INVALID, call, "%s is null, but n%s is %zu", name, name, count);
}

static int exchange(const char *call, shmem_team_t team, const shmemx_message_t *sends, size_t nsends,
                    const shmemx_message_t *recvs, size_t nrecvs, cudaStream_t stream,
                    const shmemx_message_options_t *given) {
    shmemx_message_options_t options = SHMEMX_MESSAGE_OPTIONS_INITIALIZER;
    struct isomem_message_list list;
    listed few[SHMEMX_EXCHANGE_AT_ONCE];
    int code = start(&list, call, team, stream);
    if (code || (given && (code = isomem_read_tagged(call, "options", given, &options, sizeof options))) ||
        (code = check_array(call, "sends", sends, nsends)) || (code = check_array(call, "recvs", recvs, nrecvs)))
        return code;
    list.buffered = options.buffered;
    list.count = nsends + nrecvs;
    if (!(list.messages = list.count <= SHMEMX_EXCHANGE_AT_ONCE ? few : calloc(list.count, sizeof *few)))
        return isomem_out_of_memory(call);
    for (size_t i = 0; i < list.count; i++) {
        const size_t index = i < nsends ? i : i - nsends;
        const shmemx_message_t *message = i < nsends ? &sends[index] : &recvs[index];
        list.messages[i] = (listed){.buffer = message->buffer,
                                    .bytes = message->bytes,
                                    .rank = message->pe,
                                    .sends = i < nsends,
                                    .index = index};
    }
    code = check_and_run(&list, true, options.may_overlap);
    if (list.messages != few)
        free(list.messages);
    return code;
}

int shmemx_exchange(shmem_team_t team, const shmemx_message_t *sends, size_t nsends, const shmemx_message_t *recvs,
                    size_t nrecvs, cudaStream_t stream) {
    return exchange(__func__, team, sends, nsends, recvs, nrecvs, stream, NULL);
}

int shmemx_exchange_ex(shmem_team_t team, const shmemx_message_t *sends, size_t nsends, const shmemx_message_t *recvs,
                       size_t nrecvs, cudaStream_t stream, const shmemx_message_options_t *options) {
    return exchange(__func__, team, sends, nsends, recvs, nrecvs, stream, options);
}
