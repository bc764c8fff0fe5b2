/* Status pages, in which kernels report faults, and the errors that those become. */
#pragma once
#include "device/base/status.h"
#include "team/team.h"

/* `exit` is for a kernel that calls shmem_global_exit. */
int isomem_status_pages_open(const char *call, void (*exit)(int status));
void isomem_status_pages_close(void);
struct isomem_status_page *isomem_status_page_assign(struct isomem_team *team); /* returns the GPU's address for it */
void isomem_status_page_resign(const struct isomem_team *team);
struct isomem_status_page *isomem_status_page_of(const struct isomem_team *team); /* the host's address */

/* These call no CUDA. The first must run every few milliseconds: it sets the kernels' clocks, and raises their reports.
 */
void isomem_status_pages_read(void);
void isomem_status_page_read(const struct isomem_team *team);
void isomem_status_page_update(const struct isomem_team *team);  /* with its timeout, and the members that have left */
void isomem_status_page_release(const struct isomem_team *team); /* the team has an error, so its kernels' waits end */

/* Puts a kernel's report into words, and raises it on the team. One that says only that a peer gave up is left for
 * later, if `may_wait`, until that peer has said why. Returns whether it was raised. */
bool isomem_raise_report(struct isomem_team *team, const struct isomem_report *report, bool may_wait);

/* By collective: raises an ISOMEM_FAULT_INPUT. A feature whose kernels report one sets its entry as it opens. */
extern int (*isomem_input_raisers[ISOMEM_COLLECTIVE_COUNT])(struct isomem_team *team,
                                                            const struct isomem_report *report);

/* For a timeout: says so if this PE's streams may have run out of hardware queues. */
void isomem_add_shortage_of_queues(struct isomem_text *text);
