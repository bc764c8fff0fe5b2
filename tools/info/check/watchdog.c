/* Whatever stops the check, PE 0 gives a verdict and ends the job. A thread sees to that, since the main one may be
 * stuck in a kernel's wait, in the driver or in NCCL. */
#include "check.h"
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of --seconds: when the watchdog ends the job, and how long isomem waits for a PE. */
#define LAST_SHARE 0.95
#define WAITING_SHARE 0.25

enum { MESSAGE_BYTES = 1024, GRACE_SECONDS = 3, SILENT_SECONDS = 5 };

/* On PE 0, for the errors that only another PE can see. */
struct mailbox {
    uint64_t sender; /* 1 + a PE whose message is there */
    char messages[][MESSAGE_BYTES];
};

static double start;
static atomic_int my_pe; /* until it is known, every process takes itself for PE 0 */
static atomic_bool blames_nccl;
static pthread_mutex_t shared = PTHREAD_MUTEX_INITIALIZER; /* guards the next two */
static struct step { char text[256]; } doing = {"starting the job"};
static struct mailbox *mailbox;
static int exit_status;

double check_elapsed(void) { return bench_seconds() - start; }

void check_doing(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&shared);
    vsnprintf(doing.text, sizeof doing.text, format, arguments);
    pthread_mutex_unlock(&shared);
    va_end(arguments);
}

static struct step current_step(void) {
    pthread_mutex_lock(&shared);
    const struct step step = doing;
    pthread_mutex_unlock(&shared);
    return step;
}

static void exit_now(int signal_number) {
    (void)signal_number;
    _exit(exit_status);
}

static _Noreturn void stop(const char *why) {
    static atomic_flag is_stopping = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_stopping))
        pause();
    const struct step step = current_step();
    if (my_pe != 0) {
        sleep(GRACE_SECONDS); /* in which PE 0 ends the job, if it can */
        fprintf(stderr, "isomem-info: PE %d, %s: %s\n", my_pe, step.text, why);
        _exit(EXIT_FAILURE);
    }
    if (blames_nccl)
        check_find(CHECK_NOTE, "the comparison with NCCL was cut short, %s: %s", step.text, why);
    else
        check_find(CHECK_FAILED, "%s: %s", step.text, why);
    if ((exit_status = check_conclude()))
        _exit(exit_status);
    /* Only a global exit lets the launcher report success. It runs exit handlers, which may hang as NCCL did. */
    signal(SIGALRM, exit_now);
    alarm(GRACE_SECONDS);
    shmem_global_exit(EXIT_SUCCESS);
    _exit(EXIT_SUCCESS);
}

static void stop_on_team_error(int code, shmem_team_t team, const char *message, void *context) {
    (void)code, (void)team, (void)context;
    blames_nccl = false;
    stop(message);
}

/* In the main thread, which alone changes the mailbox's address. */
static void stop_on_failure(const char *message) {
    if (my_pe != 0 && mailbox && shmemx_team_status(SHMEM_TEAM_WORLD) == SHMEMX_SUCCESS) {
        char text[MESSAGE_BYTES];
        snprintf(text, sizeof text, "on PE %d, %s", my_pe, message);
        shmem_putmem_signal(mailbox->messages[my_pe], text, sizeof text, &mailbox->sender, (uint64_t)my_pe + 1,
                            SHMEM_SIGNAL_SET, 0);
        shmem_quiet();
    }
    stop(message);
}

static void *watch(void *unused) {
    char message[MESSAGE_BYTES] = "";
    while (!*message && check_elapsed() < LAST_SHARE * check_options.seconds) {
        usleep(20000);
        if (check_seconds_silent() > SILENT_SECONDS)
            check_say("Now: %s", current_step().text);
        pthread_mutex_lock(&shared);
        const uint64_t sender = mailbox ? __atomic_load_n(&mailbox->sender, __ATOMIC_ACQUIRE) : 0;
        if (sender)
            memcpy(message, mailbox->messages[sender - 1], sizeof message);
        pthread_mutex_unlock(&shared);
    }
    stop(*message ? message : "it had not ended when the time was up. If it is only slow, raise --seconds");
    return unused;
}

void check_start_watchdog(void) {
    pthread_t thread;
    start = bench_seconds();
    bench_on_failure = stop_on_failure;
    shmemx_set_error_handler(stop_on_team_error, NULL);
    const int error = pthread_create(&thread, NULL, watch, NULL);
    if (error)
        bench_fail("cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
}

static void set_mailbox(struct mailbox *address) {
    pthread_mutex_lock(&shared);
    mailbox = address;
    pthread_mutex_unlock(&shared);
}

void check_init(void) {
    shmem_init();
    my_pe = shmem_my_pe();
    set_mailbox(shmem_calloc(1, sizeof *mailbox + (size_t)shmem_n_pes() * MESSAGE_BYTES));
    if (!mailbox)
        bench_fail("%s", shmemx_last_error());
}

void check_finalize(void) {
    check_release_buffers();
    shmem_barrier_all(); /* so that no PE has anything more to send */
    set_mailbox(NULL);
    shmem_finalize();
}

static void set_timeout(double seconds) {
    if (shmemx_team_set_timeout(SHMEM_TEAM_WORLD, seconds))
        bench_fail("%s", shmemx_last_error());
}

void check_limit_waits(void) { set_timeout(fmax(WAITING_SHARE * check_options.seconds, GRACE_SECONDS)); }

/* A PE that NCCL holds up must not pass for a fault of isomem's. */
void check_blame_nccl(bool blames) {
    if (blames)
        set_timeout(0);
    else
        check_limit_waits();
    blames_nccl = blames;
}
