/* A kernel in the subset of PTX that a vectorAdd needs. */
#ifndef PTX_H
#define PTX_H

#include <stdint.h>

#include "driver.h"

#define MAX_SLOTS 1024
#define MAX_INSTRUCTIONS 512
#define MAX_PARAMETERS 32
#define MAX_NAME 128

/* Every operand is a slot: the special registers first, then parameters, registers and constants. */
enum { SLOT_TRUE, SLOT_TID, SLOT_NTID, SLOT_CTAID, SLOT_NCTAID, SLOT_PARAMETERS };

typedef enum {
    OP_MOV, OP_MAD, OP_MUL_WIDE, OP_ADD, OP_ADD_F32, OP_LOAD, OP_STORE, OP_BRANCH, OP_RETURN,
    OP_EQ, OP_NE, OP_LT, OP_LE, OP_GT, OP_GE,
} Opcode;

typedef struct {
    Opcode opcode;
    bool is_signed, negated;
    int bits, guard, operands[4];
    int64_t offset; /* of an address, or the instruction that a branch goes to */
} Instruction;

struct CUfunc_st {
    CUfunction next;
    char name[MAX_NAME];
    int parameter_count, parameter_bytes[MAX_PARAMETERS];
    int slot_count, length;
    uint64_t initial[MAX_SLOTS];
    Instruction code[MAX_INSTRUCTIONS];
};

/* cuda_image.c and cuda_usage.c */
CUresult load_image(const void *image, const Device *device, CUfunction *kernels);
void note_usage(const Device *device, long long bytes);

/* With no device, the text's version and target are not checked. */
CUresult ptx_parse(const char *text, const Device *device, CUfunction *kernels);
CUresult ptx_too_new(void);
void ptx_free(CUfunction kernels);
CUresult ptx_run(CUcontext context, CUfunction kernel, unsigned blocks, unsigned threads, void **parameters);

#endif
