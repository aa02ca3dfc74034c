/* Starts gpuvet on the CPython that is appended to this file or, with nothing appended, lies beside it.
 * It is static, and changes no variable, signal or descriptor, so that the command inherits the caller's. */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void give_up(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("gpuvet: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    exit(3);
}

static char *prefixed(const char *prefix, const char *text) {
    char *whole;
    if (asprintf(&whole, "%s%s", prefix, text) < 0) give_up("out of memory");
    return whole;
}

char *joined(const char *folder, const char *name) {
    return prefixed(prefixed(strcmp(folder, "/") ? folder : "", "/"), name);
}

static bool read_payload(const char *self, Payload *payload) {
    struct stat status;
    int file = open("/proc/self/exe", O_RDONLY);
    if (file < 0) file = open(self, O_RDONLY);
    if (file < 0 || fstat(file, &status)) give_up("cannot read %s: %s", self, strerror(errno));
    payload->size = status.st_size;
    payload->bytes = mmap(NULL, payload->size, PROT_READ, MAP_PRIVATE, file, 0);
    if (payload->bytes == MAP_FAILED) give_up("cannot read %s: %s", self, strerror(errno));
    close(file);
    const Trailer *trailer = (const Trailer *)(payload->bytes + payload->size) - 1;
    if (payload->size % 4 || memcmp(trailer->magic, "gpuvet\0\1", sizeof trailer->magic)) return false;
    payload->trailer = trailer;
    payload->entries = (const Entry *)trailer - trailer->count;
    return trailer->count < payload->size / sizeof(Entry);
}

int main(int count, char **words) {
    refuse_unsupported_system();
    const char *started_as = (const char *)getauxval(AT_EXECFN);
    char *self = realpath("/proc/self/exe", NULL);
    if (!self) self = realpath(started_as, NULL);
    if (!self) give_up("cannot find its own file %s: %s", started_as, strerror(errno));

    Payload payload;
    const char *folder = dirname(strdup(self));
    if (read_payload(self, &payload))
        folder = unpacked(&payload, folder);
    else if (access(joined(folder, "lib/gpuvet"), F_OK))
        give_up("%s is incomplete. Copy it again: the one file in full, or the whole folder.", self);

    bool module = count > 2 && !strcmp(words[1], "-m");
    const char *locale = getenv("LC_CTYPE");
    char *python = joined(folder, "bin/python");
    /* Python rewrites LC_CTYPE in the C locale. sitecustomize.py puts back what is passed here. */
    char *start[] = {python, "-I", "-B", "-X", "utf8", "-X", locale ? prefixed("lc_ctype=", locale) : "lc_ctype",
                     "-m", module ? prefixed("gpuvet.", words[2]) : "gpuvet"};
    int fixed = sizeof start / sizeof *start, skipped = module ? 3 : 1;
    char **command = calloc(fixed + count + 1, sizeof *command);
    if (!command) give_up("out of memory");
    memcpy(command, start, sizeof start);
    for (int i = skipped; i < count; i++) command[fixed + i - skipped] = words[i];

    execv(python, command);
    give_up("cannot run %s: %s", python, strerror(errno));
}
