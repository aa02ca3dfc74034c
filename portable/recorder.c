/* Writes down the arguments with which it was started, each with a NUL behind it, and exits.
 *
 * A workload's pod mounts it over an image's loaders and static programs, so that the image's ENTRYPOINT and
 * CMD are learnt and none of its code runs. As the loader of another program it can have no C library, and
 * nothing that needs relocating. */

enum { AT_FDCWD = -100, O_WRONLY = 01, O_CREAT = 0100, O_TRUNC = 01000 };
#define RECORD "/.gpuvet-scratch/command" /* as in the operator's workloads/podspec.py */

#if defined(__x86_64__)
enum { SYS_openat = 257, SYS_write = 1, SYS_renameat = 264, SYS_exit = 60 };
__asm__(".globl _start\n_start: mov %rsp, %rdi; and $-16, %rsp; call record");

static long call(long number, long a, long b, long c, long d) {
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
}
#else
enum { SYS_openat = 56, SYS_write = 64, SYS_renameat = 38, SYS_exit = 93 };
__asm__(".globl _start\n_start: mov x0, sp\n b record");

static long call(long number, long a, long b, long c, long d) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}
#endif

/* The kernel leaves the number of arguments on the stack, and then the arguments. */
__attribute__((used, visibility("hidden"))) void record(char **stack) {
    long file = call(SYS_openat, AT_FDCWD, (long)(RECORD ".part"), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    long failed = file < 0;
    for (char **word = stack + 1; *word; word++) {
        long size = 0;
        while ((*word)[size++]) {}
        failed |= call(SYS_write, file, (long)*word, size, 0) != size;
    }
    if (!failed) failed = call(SYS_renameat, AT_FDCWD, (long)(RECORD ".part"), AT_FDCWD, (long)RECORD) != 0;
    call(SYS_exit, failed, 0, 0, 0);
}
