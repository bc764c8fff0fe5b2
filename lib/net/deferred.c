#include "deferred.h"

#include "net.h"
#include "state.h"
#include <stdlib.h>
#include <string.h>

struct isomem_deferred_call {
    struct isomem_deferred_call *next;
    void (*function)(struct isomem_net *, const void *);
    max_align_t argument[];
};

void isomem_net_defer(struct isomem_net *net, void (*function)(struct isomem_net *, const void *), const void *argument,
                      size_t bytes) {
    struct isomem_deferred_call *call = malloc(sizeof *call + bytes);
    if (call) {
        call->function = function;
        memcpy(call->argument, argument, bytes);
        call->next = atomic_load(&net->deferred_calls);
        while (!atomic_compare_exchange_weak(&net->deferred_calls, &call->next, call)) {
        }
        if (isomem_links_try_lock(net))
            isomem_links_unlock(net);
    } else {
        isomem_links_lock(net);
        function(net, argument);
        isomem_links_unlock(net);
    }
    isomem_net_thread_wake(net);
}

void isomem_net_run_deferred(struct isomem_net *net) {
    for (struct isomem_deferred_call *call = atomic_exchange(&net->deferred_calls, NULL), *next = NULL; call;
         call = next) {
        next = call->next;
        call->function(net, call->argument);
        free(call);
    }
}
