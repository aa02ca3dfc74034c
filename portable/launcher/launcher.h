#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The one file is the launcher, the packed files, an Entry for each, and a Trailer. build.py writes it. */
typedef struct {
    uint32_t offset, packed_size, size, crc, mode;
    char name[108];
} Entry;

typedef struct {
    uint32_t count;
    char id[20];
    char magic[8];
} Trailer;

typedef struct {
    const unsigned char *bytes;
    size_t size;
    const Entry *entries;
    const Trailer *trailer;
} Payload;

/* Says what is wrong, and exits 3: there is no verdict. */
_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Gives up unless this root has glibc for this CPU. The operator reads the reason that it names. */
void refuse_unsupported_system(void);
char *joined(const char *folder, const char *name);
/* Returns a folder of this user's that holds the payload's files, unpacking them if need be. */
const char *unpacked(const Payload *payload, const char *own_folder);
bool inflate_checked(const unsigned char *from, size_t from_size, unsigned char *to, size_t size, uint32_t crc);
