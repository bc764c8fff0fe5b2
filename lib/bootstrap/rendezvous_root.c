/* The thread that a unique id's maker runs. The maker need not be a guest itself, nor come first if it is. Whoever
 * lacks the id's secret can neither join nor hold up the rest. */
#include "core/error.h"
#include "core/thread.h"
#include "mesh.h"
#include "rendezvous_wire.h"
#include <shmem/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_UNKNOWN = 64, LONGEST_RECORD = 1 << 20 };

static const char call[] = "the unique id's maker";

/* A connection whose greeting is not complete. */
struct caller {
    int socket;
    size_t received;
    struct isomem_greeting greeting;
};

struct root {
    struct isomem_unique_id id;
    int listener;
    struct isomem_greeting first; /* which says how many are to come; zero until one has */
    int greeted;
    bool dismissed;
    int *sockets; /* by rank */
    struct isomem_patience patience;
    struct isomem_verdict verdict;
    struct caller callers[MOST_UNKNOWN];
    unsigned next_caller;
};

static atomic_int speaking;

static void forget_roots(void) { atomic_store(&speaking, 0); }

__attribute__((constructor)) static void prepare_for_forks(void) { (void)pthread_atfork(NULL, NULL, forget_roots); }

void isomem_roots_await_silence(void) {
    while (atomic_load(&speaking))
        isomem_sleep(1e-4);
}

/* Never waits: a verdict fits the socket's buffer, and a guest that is gone shows in the next step. */
static void pronounce(int socket, const struct isomem_verdict *verdict) {
    (void)send(socket, verdict, sizeof *verdict, MSG_NOSIGNAL);
}

/* The first failure stays. */
static void note(struct root *root, int code) {
    if (!code || root->verdict.code)
        return;
    root->verdict.code = code;
    (void)snprintf(root->verdict.message, sizeof root->verdict.message, "%.299s",
                   strstr(shmemx_last_error(), call) + sizeof call + 1);
}

/* After a failure that is the last that the guests hear. `newcomer` may be -1. */
static void pronounce_to_all(struct root *root, int newcomer) {
    atomic_fetch_add(&speaking, 1);
    for (int rank = 0; rank < root->first.nranks; rank++)
        if (root->sockets[rank] >= 0)
            pronounce(root->sockets[rank], &root->verdict);
    if (newcomer >= 0)
        pronounce(newcomer, &root->verdict);
    atomic_fetch_sub(&speaking, 1);
    if (root->verdict.code)
        isomem_close_descriptors(root->sockets, root->first.nranks);
}

static bool went_well(struct root *root, enum isomem_outcome outcome, int rank) {
    if (outcome == ISOMEM_LATE)
        note(root, isomem_fail(SHMEMX_ERROR_TIMEOUT, call, "timed out after %g s waiting for rank %d",
                               root->patience.timeout, rank));
    else if (outcome == ISOMEM_CLOSED)
        note(root, isomem_fail(SHMEMX_ERROR_PEER, call, "rank %d died or failed during start-up", rank));
    return outcome == ISOMEM_MOVED;
}

static int check_greeting(struct root *root, const struct isomem_greeting *greeting) {
    const int rank = greeting->rank, nranks = greeting->nranks;
    if (nranks > ISOMEM_MOST_RANKS || rank < 0 || rank >= nranks)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "a process says that it is rank %d of %d", rank,
                           nranks);
    if (!root->sockets) {
        if (!(root->sockets = malloc((size_t)nranks * sizeof *root->sockets)))
            return isomem_out_of_memory(call);
        memset(root->sockets, -1, (size_t)nranks * sizeof *root->sockets);
        root->first = *greeting;
        root->patience.timeout = greeting->timeout;
    }
    if (nranks != root->first.nranks) {
        const struct isomem_greeting *lower = rank < root->first.rank ? greeting : &root->first,
                                     *higher = lower == greeting ? &root->first : greeting;
        return isomem_fail(SHMEMX_ERROR_MISMATCH, call, "nranks is %d on rank %d and %d on rank %d", lower->nranks,
                           lower->rank, higher->nranks, higher->rank);
    }
    return root->sockets[rank] < 0
               ? SHMEMX_SUCCESS
               : isomem_fail(SHMEMX_ERROR_MISMATCH, call, "two processes say that they are rank %d", rank);
}

/* Reads what has come from a caller, and no more. Once it is known, it becomes a guest or is sent away. */
static void hear(struct root *root, struct caller *caller) {
    const size_t missing = sizeof caller->greeting - caller->received;
    const ssize_t got = recv(caller->socket, (char *)&caller->greeting + caller->received, missing, 0);
    if (got < 0 ? isomem_would_block() : got > 0 && (size_t)got < missing) {
        caller->received += got > 0 ? (size_t)got : 0;
        return;
    }
    if (got <= 0 || !isomem_same_secret(&caller->greeting.guest, &root->id.guest)) {
        pronounce(caller->socket, &(struct isomem_verdict){0});
    } else if (caller->greeting.nranks == 0) {
        root->dismissed |= !root->greeted;
    } else {
        root->greeted++;
        note(root, check_greeting(root, &caller->greeting));
        if (root->verdict.code) {
            pronounce_to_all(root, caller->socket);
        } else {
            isomem_send_at_once(root->sockets[caller->greeting.rank] = caller->socket);
            caller->socket = -1;
        }
    }
    isomem_close_descriptors(&caller->socket, 1);
}

/* A newcomer takes the place of the oldest, so silent strangers cannot fill the room. A guest that was too slow to
 * greet calls again. False if no more can be answered. */
static bool answer(struct root *root) {
    for (int turn = 0; turn < MOST_UNKNOWN; turn++) {
        struct caller newcomer = {.socket = accept4(root->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)};
        if (newcomer.socket < 0) {
            /* Its other errors belong to one connection. */
            const bool lasts =
                errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS || errno == EBADF;
            note(root, lasts ? isomem_fail_errno(call, "accept") : SHMEMX_SUCCESS);
            return !lasts;
        }
        hear(root, &newcomer);
        if (newcomer.socket >= 0) {
            struct caller *oldest = &root->callers[root->next_caller++ % MOST_UNKNOWN];
            isomem_close_descriptors(&oldest->socket, 1);
            *oldest = newcomer;
        }
    }
    return true;
}

/* Whether more are to be waited for. After a failure those who have yet to come are still told why. */
static bool call_the_roll(struct root *root) {
    int missing = -1;
    for (int rank = root->first.nranks - 1; rank >= 0; rank--) {
        if (root->sockets[rank] < 0)
            missing = rank;
        else if (poll(&(struct pollfd){root->sockets[rank], POLLIN, 0}, 1, 0) >
                 0) /* it sends nothing before the verdict */
            went_well(root, ISOMEM_CLOSED, rank);
    }
    if (root->verdict.code)
        pronounce_to_all(root, -1);
    if (root->dismissed || (root->greeted && root->greeted >= root->first.nranks))
        return false;
    return !isomem_has_run_out(&root->patience) || went_well(root, ISOMEM_LATE, missing);
}

static void admit_guests(struct root *root) {
    struct pollfd watched[MOST_UNKNOWN + 1] = {[MOST_UNKNOWN] = {root->listener, POLLIN, 0}};
    for (int i = 0; i < MOST_UNKNOWN; i++)
        root->callers[i].socket = -1;
    do {
        for (int i = 0; i < MOST_UNKNOWN; i++)
            watched[i] = (struct pollfd){root->callers[i].socket, POLLIN, 0};
        (void)poll(watched, MOST_UNKNOWN + 1, root->greeted ? ISOMEM_RENDEZVOUS_TICK_MS : -1);
        for (int i = 0; i < MOST_UNKNOWN; i++)
            if (watched[i].revents)
                hear(root, &root->callers[i]);
    } while (answer(root) && call_the_roll(root));
    (void)shutdown(root->listener, SHUT_RDWR); /* a forked child may have it open too */
    isomem_close_descriptors(&root->listener, 1);
    for (int i = 0; i < MOST_UNKNOWN; i++)
        isomem_close_descriptors(&root->callers[i].socket, 1);
    pronounce_to_all(root, -1);
}

static bool hear_length(struct root *root, int rank, uint64_t *bytes) {
    uint64_t theirs = 0;
    if (!went_well(root, isomem_socket_move(&root->patience, root->sockets[rank], NULL, &theirs, sizeof theirs), rank))
        return false;
    if (theirs > LONGEST_RECORD || (rank && theirs != *bytes))
        note(root, isomem_fail(SHMEMX_ERROR_VERSION, call, "ranks 0 and %d have different builds of isomem", rank));
    *bytes = theirs;
    return !root->verdict.code;
}

/* The last one fails, as the guests hang up. */
static void gather(struct root *root) {
    const int nranks = root->first.nranks;
    uint64_t bytes = 0;
    char *all = NULL;
    root->patience.waited = (struct isomem_stopwatch){0};
    for (int rank = 0; rank < nranks && !root->verdict.code && hear_length(root, rank, &bytes); rank++) {
        if (!all && !(all = malloc(bytes * (size_t)nranks + 1)))
            note(root, isomem_out_of_memory(call));
        else
            went_well(root, isomem_socket_move(&root->patience, root->sockets[rank], NULL, all + rank * bytes, bytes),
                      rank);
    }
    /* The maker may end its process on what the records say, and the later ranks must have them too. */
    atomic_fetch_add(&speaking, 1);
    pronounce_to_all(root, -1);
    for (int rank = 0; rank < nranks && !root->verdict.code; rank++)
        went_well(root, isomem_socket_move(&root->patience, root->sockets[rank], all, NULL, bytes * (size_t)nranks),
                  rank);
    atomic_fetch_sub(&speaking, 1);
    free(all);
}

static void *serve(void *argument) {
    struct root *root = argument;
    admit_guests(root);
    while (root->sockets && !root->verdict.code)
        gather(root);
    isomem_close_descriptors(root->sockets, root->first.nranks);
    free(root->sockets);
    free(root);
    return NULL;
}

int isomem_root_start(const char *call_of_maker, const struct isomem_unique_id *id, int listener) {
    struct root *root = malloc(sizeof *root);
    pthread_t thread = 0;
    if (root)
        *root = (struct root){.id = *id, .listener = listener, .verdict.root = id->root};
    const int code = root ? isomem_thread_start(call_of_maker, "isomem-root", serve, root, &thread)
                          : isomem_out_of_memory(call_of_maker);
    if (code) {
        free(root);
        isomem_close_descriptors(&listener, 1);
    } else {
        pthread_detach(thread);
    }
    return code;
}
