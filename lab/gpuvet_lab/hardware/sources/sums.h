/* What both programs share. Each ends by printing its last call and that call's CUDA code. */
#include <stdio.h>

#define THREADS 256
#define BLOCKS 4
#define COUNT (THREADS * BLOCKS)

#define TRY(function, ...) \
    do { \
        int code = function(__VA_ARGS__); \
        if (code) return end(#function, code); \
    } while (0)

static float host[3][COUNT];

static int end(const char *call, int code) {
    printf("%s %d\n", call, code);
    return code != 0;
}

static void fill(void) {
    for (int i = 0; i < COUNT; i++) host[0][i] = i, host[1][i] = 2 * i + 1, host[2][i] = -1;
}

static int verify(void) {
    for (int i = 0; i < COUNT; i++)
        if (host[2][i] != 3 * i + 1) return end("verify", -1);
    return end("verify", 0);
}
