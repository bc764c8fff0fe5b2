#include "nics.h"

#include "placement.h"
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 64, NAME_BYTES = 80 };

struct port {
    char name[NAME_BYTES], bus_id[NAME_BYTES];
};

/* Empty if the file cannot be read. */
static const char *first_line(const char *port, const char *file, char line[NAME_BYTES]) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", port, file);
    FILE *stream = fopen(path, "re");
    if (!stream || !fgets(line, NAME_BYTES, stream))
        line[0] = '\0';
    if (stream)
        (void)fclose(stream);
    return line;
}

/* 0 for a port that is down. Of two kinds that are equally fast only one must count, since they cannot meet. */
static double worth_of(const char *port) {
    char line[NAME_BYTES];
    if (!strstr(first_line(port, "state", line), ": ACTIVE\n"))
        return 0;
    const double gigabits = strtod(first_line(port, "rate", line), NULL);
    return gigabits + (strstr(first_line(port, "link_layer", line), "InfiniBand") ? 0.5 : 0);
}

/* `path` is FOLDER/DEVICE/ports/NUMBER, and `device` its end from DEVICE on. */
static bool describe(const char *path, const char *device, struct port *port) {
    char link[PATH_MAX], target[PATH_MAX];
    const int length = (int)strcspn(device, "/");
    (void)snprintf(link, sizeof link, "%.*s/device", (int)(device - path) + length, path);
    return realpath(link, target) &&
           snprintf(port->name, NAME_BYTES, "%.*s:%s", length, device, strrchr(path, '/') + 1) < NAME_BYTES &&
           snprintf(port->bus_id, NAME_BYTES, "%s", strrchr(target, '/') + 1) < NAME_BYTES;
}

static int list_fastest(const char *folder, struct port *ports) {
    char pattern[PATH_MAX];
    (void)snprintf(pattern, sizeof pattern, "%s/*/ports/*", folder);
    glob_t found = {0};
    const size_t paths = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;
    double best = 0;
    int count = 0;
    for (size_t index = 0; index < paths; index++) {
        const char *path = found.gl_pathv[index];
        const double worth = worth_of(path);
        if (worth > best)
            best = worth, count = 0;
        if (worth > 0 && worth >= best && count < MOST_PORTS)
            count += describe(path, path + strlen(folder) + 1, &ports[count]);
    }
    globfree(&found);
    return count;
}

void isomem_nics_near_gpu(const char *folder, const char *gpu_bus_id, char list[ISOMEM_NIC_LIST_BYTES]) {
    struct port ports[MOST_PORTS];
    const char *bus_ids[MOST_PORTS];
    const int count = list_fastest(folder, ports);
    for (int index = 0; index < count; index++)
        bus_ids[index] = ports[index].bus_id;
    const uint64_t chosen = count > 1 ? isomem_placement_choose_nics(gpu_bus_id, bus_ids, count) : 0;
    list[0] = '\0';
    for (int index = 0; index < count; index++) {
        const size_t used = strlen(list);
        if (chosen >> index & 1 && used + 1 + strlen(ports[index].name) < ISOMEM_NIC_LIST_BYTES)
            (void)snprintf(list + used, ISOMEM_NIC_LIST_BYTES - used, "%s%s", used ? "," : "", ports[index].name);
    }
}
