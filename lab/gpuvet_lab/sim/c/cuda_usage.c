/* Publishes the device memory that this process has allocated. */
#define _GNU_SOURCE
#include "usage.h"

#include <unistd.h>

#include "ptx.h"

void note_usage(const Device *device, long long bytes) {
    static long long held[MAX_DEVICES];
    static int file = -1;
    long long *total = &held[device - node.devices], before = *total / MIB, after = (*total += bytes) / MIB;
    if (before == after) return;
    if (file < 0) file = open_description();
    struct flock change = {
        .l_type = after > before ? F_RDLCK : F_UNLCK,
        .l_start = first_byte(device) + getpid() * PROCESS_SPAN + (after > before ? before : after),
        .l_len = llabs(after - before),
    };
    fcntl(file, F_OFD_SETLK, &change);
}
