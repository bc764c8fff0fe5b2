/* isomem-info and isomem-info-check find each other in their own folder, so that an install can be moved. */
#pragma once
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Returns 0 or an errno. */
static inline int path_beside_self(const char *name, char path[PATH_MAX]) {
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return errno;
    const int folder = (int)(strrchr(self, '/') - self);
    return snprintf(path, PATH_MAX, "%.*s/%s", folder, self, name) < PATH_MAX ? 0 : ENAMETOOLONG;
}
