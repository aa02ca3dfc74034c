/* How the device memory that one process holds shows in another's NVML.

   A process holds a read lock on the node's description, with a byte for each whole MiB, at an offset made
   of the device and its pid. That needs no write access, and the kernel drops it when the process dies. */
#ifndef USAGE_H
#define USAGE_H

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "node.h"

#define PROCESS_SPAN (1LL << 24)
#define DEVICE_SPAN (1LL << 48)

static inline off_t first_byte(const Device *device) { return (device - node.devices) * DEVICE_SPAN; }

static inline int open_description(void) {
    Dl_info self;
    char path[PATH_MAX + 32];
    if (!dladdr(&node, &self) || !realpath(self.dli_fname, path)) return -1;
    strcpy(strrchr(path, '/'), "/.simulated-node");
    return open(path, O_RDONLY | O_CLOEXEC);
}

#endif
