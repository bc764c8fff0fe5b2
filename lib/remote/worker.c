/* Each team has a thread for its steps, since one team may wait for a PE while another goes on. It calls no CUDA. */
#include "core/error.h"
#include "core/thread.h"
#include "net/net.h"
#include "remote.h"
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* A kernel is never more steps ahead than this, unless two use the team at once. */
enum { MOST_STEPS = 8 };

struct isomem_worker {
    struct isomem_team *team, *lane;
    pthread_t thread;
    pthread_cond_t changed;
    bool stopping, busy;
    _Atomic uint64_t given;
    uint64_t taken;
    struct isomem_remote_step steps[MOST_STEPS];

    /* The call that is under way. */
    char call[ISOMEM_CALL_NAME_BYTES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct isomem_worker *workers[SHMEMX_MAX_TEAMS];

static int raise_concurrent(struct isomem_team *team, const char *call) {
    return isomem_team_raise(team, SHMEMX_ERROR_INVALID_ARGUMENT, call,
                             "two kernels used team %s at once; order the streams, or give each a team", team->name);
}

static void count_answer(const struct isomem_worker *worker) {
    __atomic_fetch_add(&isomem_status_page_of(worker->team)->answered, 1, __ATOMIC_RELEASE);
}

/* Either kind completes the kernels' puts first, so it is a barrier. */
static int take_step(struct isomem_worker *worker, const struct isomem_remote_step *step) {
    struct isomem_team *lane = worker->lane;
    const struct isomem_round_signature signature = {memcpy(worker->call, step->call, sizeof worker->call - 1),
                                                     step->signature};
    int code = isomem_team_check(worker->team);
    if (code)
        return code;
    if (step->part == ISOMEM_REMOTE_WHOLE) {
        if (!(code = isomem_round_meet(lane, &signature)) && !(code = isomem_remote_run_whole(lane, &signature, step)))
            count_answer(worker);
        return code;
    }
    count_answer(worker); /* no kernel waits for that, and it must be there once the call's has ended */
    if (!lane->job->alone)
        isomem_net_quiet(signature.call);
    code = isomem_round_enter(lane);
    return code ? code : step->run(lane, signature.call, step);
}

/* Calls tend to follow each other closely, and waking a thread takes as long as a message to another machine. */
static void stay_alert(const struct isomem_worker *worker) {
    static const double alert_seconds = 2e-3;
    const struct isomem_job *job = worker->team->job;
    if (job->crowded)
        return;
    for (const double end = isomem_now() + alert_seconds; isomem_now() < end;) {
        if (worker->given != worker->taken)
            return;
        if (!isomem_net_poll(job->net))
            (void)sched_yield();
    }
    (void)isomem_net_retire(job->net);
}

static void set_idle(struct isomem_worker *worker) {
    pthread_mutex_lock(&lock);
    worker->busy = false;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&lock);
}

static bool await_step(struct isomem_worker *worker, struct isomem_remote_step *step) {
    pthread_mutex_lock(&lock);
    while (worker->taken == worker->given && !worker->stopping)
        pthread_cond_wait(&worker->changed, &lock);
    const bool goes_on = worker->busy = !worker->stopping;
    if (goes_on)
        *step = worker->steps[worker->taken++ % MOST_STEPS];
    pthread_mutex_unlock(&lock);
    return goes_on;
}

static void *work(void *argument) {
    struct isomem_worker *worker = argument;
    for (struct isomem_remote_step step; await_step(worker, &step);) {
        const int code = take_step(worker, &step);
        if (code)
            isomem_team_raise_last_error(worker->team, code);
        set_idle(worker);
        stay_alert(worker);
    }
    return NULL;
}

void isomem_worker_give(int slot, const struct isomem_remote_step *step) {
    pthread_mutex_lock(&lock);
    struct isomem_worker *worker = workers[slot];
    if (worker && worker->given - worker->taken == MOST_STEPS) {
        raise_concurrent(worker->team, step->call);
    } else if (worker) {
        worker->steps[worker->given++ % MOST_STEPS] = *step;
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&lock);
}

void isomem_worker_await_idle(const struct isomem_team *team) {
    pthread_mutex_lock(&lock);
    for (struct isomem_worker *worker = NULL; (worker = workers[team->slot]) && worker->busy;)
        pthread_cond_wait(&worker->changed, &lock);
    pthread_mutex_unlock(&lock);
}

int isomem_worker_start(struct isomem_team *team, const char *call) {
    struct isomem_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return isomem_fail_errno(call, "calloc");
    worker->team = team;
    worker->lane = isomem_lane_of(team, ISOMEM_LANE_GPU);
    worker->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    const int code = isomem_thread_start(call, "isomem-team", work, worker, &worker->thread);
    if (code) {
        free(worker);
        return code;
    }
    pthread_mutex_lock(&lock);
    workers[team->slot] = worker;
    pthread_mutex_unlock(&lock);
    return SHMEMX_SUCCESS;
}

void isomem_worker_stop(struct isomem_team *team) {
    pthread_mutex_lock(&lock);
    struct isomem_worker *worker = workers[team->slot];
    workers[team->slot] = NULL;
    if (worker) {
        worker->stopping = true;
        pthread_cond_broadcast(&worker->changed);
    }
    pthread_mutex_unlock(&lock);
    if (worker)
        pthread_join(worker->thread, NULL);
    free(worker);
}
