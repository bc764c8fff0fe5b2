/* The report starts with what isomem-info says of this machine. That runs as a process of its own, while the GPUs
 * start. */
#include "check.h"
#include "tools/info/beside.h"
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

static pid_t describer;
static int spawn_error;
static double started;

void check_start_describing(int descriptor) {
    char path[PATH_MAX];
    posix_spawn_file_actions_t actions;
    started = check_elapsed();
    if ((spawn_error = path_beside_self("isomem-info", path)) ||
        (spawn_error = posix_spawn_file_actions_init(&actions)))
        return;
    if (!(spawn_error = posix_spawn_file_actions_adddup2(&actions, descriptor, STDOUT_FILENO)))
        spawn_error = posix_spawn(&describer, path, &actions, NULL, (char *[]){path, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
}

const char *check_end_describing(void) {
    if (spawn_error)
        return strerror(spawn_error);
    int status = 0;
    while (waitpid(describer, &status, WNOHANG) == 0) {
        if (check_elapsed() > started + check_options.seconds / 6) {
            kill(describer, SIGKILL);
            return "isomem-info took too long";
        }
        usleep(10000);
    }
    return WIFSIGNALED(status) ? "isomem-info was killed by a signal" : NULL;
}
