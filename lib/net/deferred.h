/* Work on the links for a thread that must not wait for their lock. Its holder may be in one of UCX's CUDA calls, which
 * waits for a kernel, and only the thread that reports a failure can set that kernel free. */
#pragma once
#include <stddef.h>

struct isomem_net;

/* Calls function(net, a copy of the argument) with the links locked: now if they are free, and otherwise in the thread
 * that locks them next, before its own work. */
void isomem_net_defer(struct isomem_net *net, void (*function)(struct isomem_net *, const void *), const void *argument,
                      size_t bytes);

/* For the thread that has just taken the lock. They run in no particular order. */
void isomem_net_run_deferred(struct isomem_net *net);
