/* Runs a parsed kernel, one thread after another. */
#include <string.h>

#include "ptx.h"

/* The top bit of a float's fraction: flipped, it changes any finite value and keeps it finite. */
#define FAULTY_BIT (1u << 22)

static uint64_t extend(const Instruction *in, uint64_t value) {
    if (in->bits == 64) return value;
    return in->is_signed ? (uint64_t)(int32_t)value : (uint32_t)value;
}

static int compare(const Instruction *in, uint64_t a, uint64_t b) {
    if (a == b) return 0;
    return (in->is_signed ? (int64_t)a < (int64_t)b : a < b) ? -1 : 1;
}

static uint32_t add_floats(uint32_t a, uint32_t b) {
    union {
        uint32_t bits;
        float value;
    } x = {a}, y = {b};
    x.value += y.value;
    return x.bits;
}

static CUresult access_float(CUcontext context, CUdeviceptr address, uint64_t *value, bool store) {
    Allocation *allocation = find_allocation(context, address, sizeof(float));
    if (!allocation) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (address % sizeof(float)) return CUDA_ERROR_MISALIGNED_ADDRESS;
    long element = (address - allocation->address) / sizeof(float);
    uint32_t *cell = (uint32_t *)allocation->bytes + element;
    if (store) *cell = *value ^ (element == context->device->wrong_element ? FAULTY_BIT : 0);
    else *value = *cell;
    return CUDA_SUCCESS;
}

static CUresult run_thread(CUcontext context, CUfunction kernel, uint64_t *slots) {
    for (int next = 0; next < kernel->length;) {
        const Instruction *in = &kernel->code[next++];
        if ((slots[in->guard] & 1) == in->negated) continue;
        uint64_t *first = &slots[in->operands[0]], *second = &slots[in->operands[1]];
        uint64_t a = extend(in, *second), b = extend(in, slots[in->operands[2]]);
        switch (in->opcode) {
        case OP_MOV: *first = a; break;
        case OP_MAD: *first = a * b + slots[in->operands[3]]; break;
        case OP_MUL_WIDE: *first = a * b; break;
        case OP_ADD: *first = a + b; break;
        case OP_ADD_F32: *first = add_floats(a, b); break;
        case OP_LOAD: TRY(access_float(context, *second + in->offset, first, false)); break;
        case OP_STORE: TRY(access_float(context, *first + in->offset, second, true)); break;
        case OP_EQ: *first = compare(in, a, b) == 0; break;
        case OP_NE: *first = compare(in, a, b) != 0; break;
        case OP_LT: *first = compare(in, a, b) < 0; break;
        case OP_LE: *first = compare(in, a, b) <= 0; break;
        case OP_GT: *first = compare(in, a, b) > 0; break;
        case OP_GE: *first = compare(in, a, b) >= 0; break;
        case OP_BRANCH: next = in->offset; break;
        case OP_RETURN: return CUDA_SUCCESS;
        }
    }
    return CUDA_SUCCESS;
}

CUresult ptx_run(CUcontext context, CUfunction kernel, unsigned blocks, unsigned threads, void **parameters) {
    uint64_t start[MAX_SLOTS], slots[MAX_SLOTS];
    size_t size = kernel->slot_count * sizeof *slots;
    memcpy(start, kernel->initial, size);
    for (int i = 0; i < kernel->parameter_count; i++)
        memcpy(&start[SLOT_PARAMETERS + i], parameters[i], kernel->parameter_bytes[i]);
    start[SLOT_NCTAID] = blocks;
    start[SLOT_NTID] = threads;
    for (start[SLOT_CTAID] = 0; start[SLOT_CTAID] < blocks; start[SLOT_CTAID]++) {
        for (start[SLOT_TID] = 0; start[SLOT_TID] < threads; start[SLOT_TID]++) {
            memcpy(slots, start, size);
            TRY(run_thread(context, kernel, slots));
        }
    }
    return CUDA_SUCCESS;
}
