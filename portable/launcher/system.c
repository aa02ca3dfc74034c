/* Tells from the dynamic loaders in this root why a glibc program cannot run in it. */
#include "launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BOTH_NEED "which gpuvet and NVIDIA's driver both need."

typedef struct {
    const char *name, *glibc, *musl;
} Cpu;

static const Cpu cpus[] = {
    {"x86_64", "/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"},
    {"aarch64", "/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"},
    {"ppc64le", "/lib64/ld64.so.2", "/lib/ld-musl-powerpc64le.so.1"},
    {"s390x", "/lib/ld64.so.1", "/lib/ld-musl-s390x.so.1"},
    {"riscv64", "/lib/ld-linux-riscv64-lp64d.so.1", "/lib/ld-musl-riscv64.so.1"},
    {"arm", "/lib/ld-linux-armhf.so.3", "/lib/ld-musl-armhf.so.1"},
    {"i386", "/lib/ld-linux.so.2", "/lib/ld-musl-i386.so.1"},
};
#ifdef __aarch64__
static const Cpu *const own = &cpus[1];
#else
static const Cpu *const own = &cpus[0];
#endif

static bool exists(const char *path) { return !access(path, F_OK); }

static bool leads_to(const char *path, const char *word) {
    const char *real = realpath(path, NULL);
    return real && strstr(real, word);
}

void refuse_unsupported_system(void) {
    /* Alpine's libc6-compat and gcompat take glibc's names, and cannot load NVIDIA's libraries. */
    bool poses = leads_to(own->glibc, "musl") || leads_to("/lib/libc.so.6", "gcompat");
    if (exists(own->glibc) && !poses) return;
    if (exists(own->musl)) give_up("UnsupportedImage: this system has musl and no glibc, " BOTH_NEED);
    for (const Cpu *cpu = cpus; cpu < cpus + sizeof cpus / sizeof *cpus; cpu++)
        if (cpu != own && (exists(cpu->glibc) || exists(cpu->musl)))
            give_up("WrongArchitecture: this system is built for %s, and the machine's CPU is %s.", cpu->name,
                    own->name);
    give_up("UnsupportedImage: this system has no glibc, " BOTH_NEED);
}
