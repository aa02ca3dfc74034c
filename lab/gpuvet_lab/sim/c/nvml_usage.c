/* Adds what other processes have allocated to the memory that the profile says is in use. */
#define _GNU_SOURCE
#include "usage.h"

#include <unistd.h>

/* The kernel names any one lock in a range, so the parts on either side of it are asked about in turn. */
static long long locked_bytes(int file, off_t start, off_t end) {
    struct flock found = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
    if (start >= end || fcntl(file, F_OFD_GETLK, &found) || found.l_type == F_UNLCK || !found.l_len) return 0;
    return found.l_len + locked_bytes(file, start, found.l_start) +
           locked_bytes(file, found.l_start + found.l_len, end);
}

/* Constructors run in the order of linking, so node.c has read the devices by now. */
__attribute__((constructor)) static void add_usage(void) {
    int file = open_description();
    if (file < 0) return;
    for (Device *d = node.devices; d < node.devices + node.count; d++) {
        long long held = locked_bytes(file, first_byte(d), first_byte(d) + DEVICE_SPAN);
        long long free = d->total_mib - d->reserved_mib - d->used_mib;
        if (held) d->used_mib += held < free ? held : free;
    }
    close(file);
}
