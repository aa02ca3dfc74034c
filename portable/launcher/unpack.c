/* Finds or makes the folder of unpacked files. A folder that another user could have made is never used. */
#include "launcher.h"

#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { NAMES = 8 }; /* how many names to try in one place, when the first are taken */

static char refusals[2048];

static const char *refuse(const char *place, const char *why) {
    size_t used = strlen(refusals);
    snprintf(refusals + used, sizeof refusals - used, "\n  %s: %s", place, why);
    return NULL;
}

/* Whether nobody else can swap what is in this folder, or the folder itself. */
static bool guarded(const char *folder) {
    struct stat status;
    if (stat(folder, &status) || (status.st_uid && status.st_uid != geteuid())) return false;
    if (status.st_mode & (S_IWGRP | S_IWOTH) && !(status.st_mode & S_ISVTX)) return false;
    return !strcmp(folder, "/") || guarded(dirname(strdup(folder)));
}

/* Whether the folder is this user's alone, and no cleaner of /tmp has thinned it out. */
static bool usable(const Payload *payload, const char *folder) {
    struct stat status;
    if (lstat(folder, &status) || !S_ISDIR(status.st_mode)) return false;
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH)) return false;
    for (const Entry *entry = payload->entries; entry < payload->entries + payload->trailer->count; entry++)
        if (lstat(joined(folder, entry->name), &status) || status.st_size != entry->size) return false;
    return true;
}

static bool write_file(char *path, size_t known, const unsigned char *data, size_t size, mode_t mode) {
    for (char *slash = path + known + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (mkdir(path, 0700) && errno != EEXIST) return false;
    }
    FILE *file = fopen(path, "wx");
    if (!file) return false;
    bool written = fwrite(data, 1, size, file) == size && !fchmod(fileno(file), mode);
    return !fclose(file) && written;
}

static int discard(const char *path, const struct stat *status, int kind, struct FTW *where) {
    return remove(path);
}

/* Returns 0 or an errno. The folder appears whole or not at all, so two copies can start at once. */
static int unpack(const Payload *payload, const char *place, const char *folder) {
    char *scratch = joined(place, ".gpuvet-XXXXXX");
    mode_t mask = umask(077);
    int error = mkdtemp(scratch) ? 0 : errno;
    bool made = !error, damaged = false;
    for (uint32_t i = 0; i < payload->trailer->count && !error && !damaged; i++) {
        const Entry *entry = &payload->entries[i];
        unsigned char *data = malloc((size_t)entry->size + 1);
        damaged = !data || (size_t)entry->offset + entry->packed_size > payload->size ||
                  !inflate_checked(payload->bytes + entry->offset, entry->packed_size, data, entry->size, entry->crc);
        if (!damaged && !write_file(joined(scratch, entry->name), strlen(scratch), data, entry->size, entry->mode))
            error = errno;
        free(data);
    }
    umask(mask);
    if (!error && !damaged && !rename(scratch, folder)) return 0;
    if (!error) error = errno;
    if (made) nftw(scratch, discard, 8, FTW_DEPTH | FTW_PHYS);
    if (damaged) give_up("this file is damaged. Copy it again.");
    return error;
}

static const char *in_place(const Payload *payload, const char *given, bool announce) {
    struct statvfs mount;
    char *place = realpath(given, NULL), name[64];
    if (!place || statvfs(place, &mount)) return refuse(given, strerror(errno));
    if (mount.f_flag & ST_NOEXEC) return refuse(given, "mounted noexec");
    if (strchr(place, ':')) return refuse(given, "the loader cannot take a path with a colon");
    for (int n = 0; n < NAMES; n++) {
        struct stat status;
        snprintf(name, sizeof name, ".gpuvet-%u-%.20s-%d", geteuid(), payload->trailer->id, n);
        char *folder = joined(place, name);
        int error = lstat(folder, &status) ? unpack(payload, place, folder) : EEXIST;
        if (!error && announce) fprintf(stderr, "gpuvet: unpacked itself into %s\n", folder);
        if (usable(payload, folder)) return folder;
        if (!error) { /* as on a share that gives every file one owner or mode */
            nftw(folder, discard, 8, FTW_DEPTH | FTW_PHYS);
            return refuse(given, "cannot keep a folder private");
        }
        if (lstat(folder, &status)) return refuse(given, strerror(error));
    }
    return refuse(given, "the names that gpuvet uses are taken");
}

static bool takes_files(const char *folder) {
    struct stat status;
    return !stat(folder, &status) && S_ISDIR(status.st_mode) && !access(folder, W_OK | X_OK);
}

static const char *in_any_mount(const Payload *payload) {
    const char *folder = NULL;
    FILE *mounts = setmntent("/proc/mounts", "re");
    for (struct mntent *mount; mounts && !folder && (mount = getmntent(mounts));) {
        const char *place = mount->mnt_dir;
        bool kernels = !strncmp(place, "/proc", 5) || !strncmp(place, "/sys", 4) || !strncmp(place, "/dev", 4);
        if (!kernels && takes_files(place)) folder = in_place(payload, place, true);
    }
    return folder;
}

const char *unpacked(const Payload *payload, const char *own_folder) {
    const char *folder = NULL, *chosen = getenv("GPUVET_UNPACK_DIR");
    if (chosen && *chosen) {
        folder = in_place(payload, chosen, false);
    } else {
        const char *usual[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm", getenv("HOME")};
        /* Kubernetes leaves an emptyDir open to all, so such a place has to serve where no better one does. */
        for (int wanted = 1; wanted >= 0; wanted--)
            for (size_t i = 0; i < sizeof usual / sizeof *usual && !folder; i++) {
                char *real = usual[i] ? realpath(usual[i], NULL) : NULL;
                if (real && guarded(real) == wanted) folder = in_place(payload, usual[i], false);
            }
        if (!folder) folder = in_place(payload, own_folder, true);
        if (!folder) folder = in_place(payload, ".", true);
        if (!folder) folder = in_any_mount(payload);
    }
    if (!folder)
        give_up("found no folder to unpack itself into.%s\n"
                "Set GPUVET_UNPACK_DIR to a writable folder with 30 MB free that is not mounted noexec.", refusals);
    return folder;
}
