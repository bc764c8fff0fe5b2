/* What the library asks of UCX: messages between PEs, in no particular order. One thread at a time calls on a worker.
 * A function that returns text gives null on success, and else what went wrong. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Called from inside the plug-in's functions; they must not call back into it. */
struct isomem_ucx_events {
    /* With `offered`, the data is still at the sender and `data` is a handle for fetch(). Returns whether it will be
     * fetched. Otherwise the data lasts until the call returns. */
    bool (*arrived)(void *owner, const void *header, size_t header_bytes, void *data, size_t bytes, bool offered);
    void (*sent)(void *token, const char *problem);
    void (*fetched)(void *token, const char *problem);
    void (*broken)(void *token, const char *problem);
    void (*unloading)(void); /* the process ends with a worker open; this one may still use it */
};

struct isomem_ucx_facts {
    const void *address; /* lasts until close() */
    size_t address_bytes;
    int descriptor; /* readable once there is work, after may_sleep() */
    bool reaches_gpu_memory, may_use_rdma;
    bool sees_unmaps; /* of CUDA's virtual memory, and drops its registrations then */
    bool took_nics;
};

struct isomem_ucx; /* a worker */

struct isomem_ucx_plugin {
    const char *version;
    /* Unless *ucx is null, it must be closed after a failure too. It keeps to `nics`, a list as in UCX_NET_DEVICES,
     * unless that is empty, the user has chosen otherwise, or UCX cannot start on them. */
    const char *(*open)(const struct isomem_ucx_events *events, void *owner, int pes, const char *nics,
                        struct isomem_ucx **ucx, struct isomem_ucx_facts *facts);
    /* Unless `orderly`, connections may be half made, which UCX 1.13 cannot undo: the worker is then left unused. */
    void (*close)(struct isomem_ucx *ucx, bool orderly);
    const char *(*connect)(struct isomem_ucx *ucx, const void *address, void *token, void **endpoint);
    void (*disconnect)(void *endpoint); /* abandons what is under way */
    /* The header and the data are in use until the event, which may come before these return. */
    void (*send)(struct isomem_ucx *ucx, void *endpoint, const void *header, size_t header_bytes, const void *data,
                 size_t bytes, bool on_gpu, void *token);
    void (*fetch)(struct isomem_ucx *ucx, void *offer, void *buffer, size_t bytes, bool on_gpu, void *token);
    void (*decline)(struct isomem_ucx *ucx, void *offer);
    bool (*progress)(struct isomem_ucx *ucx); /* whether it did anything */
    bool (*may_sleep)(struct isomem_ucx *ucx);
    /* Sends GPU memory to GPU memory between two new workers. It gives up once `stop` is set, if UCX lets it. */
    const char *(*probe)(const char *nics, void *to, const void *from, size_t bytes, const atomic_bool *stop);
};
