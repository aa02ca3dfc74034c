/* Which code of a module's image a GPU gets, by the CUDA programming guide's rules of compatibility. */
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

#define FATBIN_MAGIC 0xBA55ED50

typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
} Fatbin;

typedef struct {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t compressed_size, options;
    uint16_t minor, major;
    uint32_t arch, name_offset, name_size;
    uint64_t flags;
} Entry;

enum { KIND_PTX = 1, KIND_CUBIN = 2 };
enum { COMPRESSED = 0x2000 | 0x8000, THIS_ARCH_ONLY = 0x100000, THIS_FAMILY_ONLY = 0x200000 };

static bool is_tegra(unsigned arch) {
    return arch == 53 || arch == 62 || arch == 72 || arch == 87 || arch == 101 || arch == 110;
}

/* A cubin runs on later minor versions of its major one, and PTX on every later GPU. Code for `sm_90a` runs
   on that GPU alone, and PTX for a family, such as `sm_100f`, follows the cubin's rule. */
static bool fits(const Entry *code, const Device *device) {
    unsigned gpu = device->major * 10 + device->minor;
    if (code->arch == gpu) return true;
    if (code->arch > gpu || code->flags & THIS_ARCH_ONLY) return false;
    if (code->kind == KIND_PTX && !(code->flags & THIS_FAMILY_ONLY)) return true;
    return code->arch / 10 == gpu / 10 && !is_tegra(code->arch) && !is_tegra(gpu);
}

/* With no device, the PTX is read whatever its version and target. */
static CUresult read_ptx(const Entry *code, const Device *device, CUfunction *kernels) {
    if (!code || code->flags & COMPRESSED) return CUDA_ERROR_NOT_SUPPORTED;
    char *text = strndup((const char *)code + code->header_size, code->size);
    CUresult result = ptx_parse(text, device, kernels);
    free(text);
    return result;
}

static bool too_new(const Entry *ptx) { return ptx->major * 10 + ptx->minor > library_ptx_level; }

/* Assumed, since NVIDIA does not say: PTX that the driver can compile wins over PTX that is too new. */
static bool better(const Entry *ptx, const Entry *best) {
    if (!best) return true;
    return too_new(ptx) == too_new(best) ? ptx->arch > best->arch : too_new(best);
}

static CUresult load_fatbin(const Fatbin *fatbin, const Device *device, CUfunction *kernels) {
    const char *at = (const char *)fatbin + fatbin->header_size, *end = at + fatbin->size;
    const Entry *any_ptx = NULL, *best_ptx = NULL;
    bool has_cubin = false;
    while (at < end) {
        const Entry *code = (const Entry *)at;
        size_t left = end - at;
        if (left < sizeof *code || code->header_size < sizeof *code || code->header_size > left ||
            code->size > left - code->header_size)
            return CUDA_ERROR_INVALID_IMAGE;
        has_cubin |= code->kind == KIND_CUBIN && fits(code, device);
        if (code->kind == KIND_PTX) any_ptx = code;
        if (code->kind == KIND_PTX && fits(code, device) && better(code, best_ptx)) best_ptx = code;
        at += code->header_size + code->size;
    }
    /* Machine code is not interpreted. The PTX beside it has the same kernels, and runs in its place. */
    if (has_cubin) return read_ptx(any_ptx, NULL, kernels);
    if (!best_ptx) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return too_new(best_ptx) ? ptx_too_new() : read_ptx(best_ptx, device, kernels);
}

CUresult load_image(const void *image, const Device *device, CUfunction *kernels) {
    /* strncmp stops at the end of a text that is shorter than a magic number. */
    const uint32_t magic = FATBIN_MAGIC;
    if (!strncmp(image, (const char *)&magic, sizeof magic)) return load_fatbin(image, device, kernels);
    return ptx_parse(image, device, kernels);
}
