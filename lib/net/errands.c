#include "errands.h"

#include "net.h"
#include "state.h"
#include <stdlib.h>
#include <string.h>

struct isomem_errand {
    struct isomem_errand *next;
    void (*function)(struct isomem_net *, const void *);
    max_align_t argument[];
};

void isomem_net_send_errand(struct isomem_net *net, void (*function)(struct isomem_net *, const void *),
                            const void *argument, size_t bytes) {
    struct isomem_errand *errand = malloc(sizeof *errand + bytes);
    if (errand) {
        errand->function = function;
        memcpy(errand->argument, argument, bytes);
        errand->next = atomic_load(&net->errands);
        while (!atomic_compare_exchange_weak(&net->errands, &errand->next, errand)) {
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

void isomem_net_run_errands(struct isomem_net *net) {
    for (struct isomem_errand *errand = atomic_exchange(&net->errands, NULL), *next = NULL; errand; errand = next) {
        next = errand->next;
        errand->function(net, errand->argument);
        free(errand);
    }
}
