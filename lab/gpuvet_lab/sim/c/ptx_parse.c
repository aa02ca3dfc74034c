/* Reads PTX. Like the real JIT it refuses undeclared names and operands of the wrong width. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NEED(condition) \
    do { \
        if (!(condition)) return false; \
    } while (0)

typedef enum { SPECIAL, PARAMETER, REGISTER, CONSTANT } Kind;

typedef struct {
    const char *rest;
    char token[MAX_NAME];
    CUfunction kernel;
    struct {
        char name[MAX_NAME];
        Kind kind;
        int bits;
    } slots[MAX_SLOTS];
    struct {
        char name[MAX_NAME];
        int at;
    } labels[MAX_INSTRUCTIONS];
    int label_count;
    char branch_targets[MAX_INSTRUCTIONS][MAX_NAME];
} Parser;

/* Operand letters: d destination, w wide destination, p predicate, s source, x source or special register,
   k parameter, m memory, l label. */
#define INTEGERS " s32 u32 s64 u64 "
#define WORDS INTEGERS "b32 b64 "
static const struct {
    const char *name, *types, *operands;
    Opcode opcode;
} FORMS[] = {
    {"ld.param", WORDS, "dk", OP_MOV},
    {"cvta.to.global", " u64 ", "ds", OP_MOV},
    {"mov", WORDS, "dx", OP_MOV},
    {"mad.lo", INTEGERS, "dsss", OP_MAD},
    {"mul.wide", " s32 u32 ", "wss", OP_MUL_WIDE},
    {"add", INTEGERS, "dss", OP_ADD},
    {"add", " f32 ", "dss", OP_ADD_F32},
    {"add.rn", " f32 ", "dss", OP_ADD_F32},
    {"ld.global", " f32 ", "dm", OP_LOAD},
    {"st.global", " f32 ", "ms", OP_STORE},
    {"setp.eq", INTEGERS, "pss", OP_EQ},
    {"setp.ne", INTEGERS, "pss", OP_NE},
    {"setp.lt", INTEGERS, "pss", OP_LT},
    {"setp.le", INTEGERS, "pss", OP_LE},
    {"setp.gt", INTEGERS, "pss", OP_GT},
    {"setp.ge", INTEGERS, "pss", OP_GE},
    {"bra", NULL, "l", OP_BRANCH},
    {"bra.uni", NULL, "l", OP_BRANCH},
    {"ret", NULL, "", OP_RETURN},
};

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_.$%", c)); }

static void advance(Parser *p) {
    const char *c = p->rest, *end;
    for (;;) {
        if (isspace((unsigned char)*c)) c++;
        else if (!strncmp(c, "//", 2)) c += strcspn(c, "\n");
        else if (!strncmp(c, "/*", 2) && (end = strstr(c + 2, "*/"))) c = end + 2;
        else break;
    }
    for (end = c; in_word(*end);) end++;
    if (end == c && *c) end++;
    snprintf(p->token, MAX_NAME, "%.*s", (int)(end - c), c);
    p->rest = end;
}

static bool accept(Parser *p, const char *token) {
    NEED(!strcmp(p->token, token));
    advance(p);
    return true;
}

static bool word(Parser *p, char *into) {
    NEED(in_word(*p->token));
    strcpy(into, p->token);
    advance(p);
    return true;
}

static bool integer(Parser *p, int64_t *value) {
    bool negative = accept(p, "-");
    char *end;
    uint64_t magnitude = strtoull(p->token, &end, 0);
    NEED(isdigit((unsigned char)*p->token) && !*end);
    *value = negative ? -magnitude : magnitude;
    advance(p);
    return true;
}

static bool among(const char *type, const char *types) {
    char padded[MAX_NAME + 2];
    snprintf(padded, sizeof padded, " %s ", type);
    return strstr(types, padded);
}

static bool declared_bits(Parser *p, int *bits) {
    char type[MAX_NAME];
    NEED(word(p, type) && *type == '.' && among(type + 1, WORDS "f32 pred "));
    *bits = type[1] == 'p' ? 1 : atoi(type + 2);
    return true;
}

static int find_slot(Parser *p, const char *name) {
    for (int slot = 0; slot < p->kernel->slot_count; slot++)
        if (p->slots[slot].kind != CONSTANT && !strcmp(p->slots[slot].name, name)) return slot;
    return -1;
}

static bool declare(Parser *p, const char *name, Kind kind, int bits, uint64_t value) {
    NEED(p->kernel->slot_count < MAX_SLOTS && find_slot(p, name) < 0);
    int slot = p->kernel->slot_count++;
    snprintf(p->slots[slot].name, MAX_NAME, "%s", name);
    p->slots[slot].kind = kind;
    p->slots[slot].bits = bits;
    p->kernel->initial[slot] = value;
    return true;
}

static bool registers(Parser *p) {
    const uint64_t garbage = 0xdeadbeefdeadbeef;
    int bits;
    NEED(declared_bits(p, &bits));
    do {
        char name[MAX_NAME], numbered[MAX_NAME];
        int64_t count;
        NEED(word(p, name));
        if (!accept(p, "<")) {
            NEED(declare(p, name, REGISTER, bits, garbage));
            continue;
        }
        NEED(integer(p, &count) && accept(p, ">"));
        for (int i = 0; i < count; i++) {
            snprintf(numbered, MAX_NAME, "%s%d", name, i);
            NEED(declare(p, numbered, REGISTER, bits, garbage));
        }
    } while (accept(p, ","));
    return accept(p, ";");
}

static bool named(Parser *p, Kind kind, int bits, int *slot) {
    *slot = find_slot(p, p->token);
    NEED(*slot >= 0 && p->slots[*slot].kind == kind && p->slots[*slot].bits == bits);
    advance(p);
    return true;
}

static bool source(Parser *p, const Instruction *in, int *slot) {
    if (named(p, REGISTER, in->bits, slot)) return true;
    int64_t value;
    NEED(in->opcode != OP_ADD_F32 && in->opcode != OP_STORE && integer(p, &value));
    *slot = p->kernel->slot_count;
    return declare(p, "constant operand", CONSTANT, in->bits, value);
}

static bool operand(Parser *p, Instruction *in, char letter, int *slot) {
    switch (letter) {
    case 'd': return named(p, REGISTER, in->bits, slot);
    case 'w': return named(p, REGISTER, 64, slot);
    case 'p': return named(p, REGISTER, 1, slot);
    case 'x': return named(p, SPECIAL, in->bits, slot) || source(p, in, slot);
    case 'k': return accept(p, "[") && named(p, PARAMETER, in->bits, slot) && accept(p, "]");
    case 'l': return word(p, p->branch_targets[p->kernel->length]);
    case 'm':
        NEED(accept(p, "[") && named(p, REGISTER, 64, slot));
        if (accept(p, "+")) NEED(integer(p, &in->offset));
        return accept(p, "]");
    default: return source(p, in, slot);
    }
}

static bool instruction(Parser *p, Instruction *in, const char *mnemonic) {
    for (size_t i = 0; i < COUNT(FORMS); i++) {
        size_t length = strlen(FORMS[i].name);
        if (strncmp(mnemonic, FORMS[i].name, length)) continue;
        const char *suffix = mnemonic + length;
        if (FORMS[i].types ? *suffix != '.' || !among(suffix + 1, FORMS[i].types) : *suffix) continue;
        in->opcode = FORMS[i].opcode;
        in->is_signed = *suffix && suffix[1] == 's';
        in->bits = *suffix ? atoi(suffix + 2) : 64;
        for (int n = 0; FORMS[i].operands[n]; n++)
            NEED((!n || accept(p, ",")) && operand(p, in, FORMS[i].operands[n], &in->operands[n]));
        p->kernel->length++;
        return accept(p, ";");
    }
    return false;
}

static int find_label(Parser *p, const char *name) {
    for (int i = 0; i < p->label_count; i++)
        if (!strcmp(p->labels[i].name, name)) return p->labels[i].at;
    return -1;
}

static bool statement(Parser *p) {
    if (accept(p, ".reg")) return registers(p);
    NEED(p->kernel->length < MAX_INSTRUCTIONS && p->label_count < MAX_INSTRUCTIONS);
    Instruction *in = &p->kernel->code[p->kernel->length];
    char name[MAX_NAME];
    if (accept(p, "@")) {
        in->negated = accept(p, "!");
        NEED(named(p, REGISTER, 1, &in->guard));
    }
    NEED(word(p, name));
    if (in->guard || !accept(p, ":")) return instruction(p, in, name);
    NEED(find_label(p, name) < 0);
    strcpy(p->labels[p->label_count].name, name);
    p->labels[p->label_count++].at = p->kernel->length;
    return true;
}

static bool entry(Parser *p) {
    static const char *const specials[SLOT_PARAMETERS] = {
        "always true", "%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x",
    };
    CUfunction kernel = calloc(1, sizeof *kernel);
    kernel->next = p->kernel;
    p->kernel = kernel;
    p->label_count = 0;
    for (int i = 0; i < SLOT_PARAMETERS; i++) declare(p, specials[i], SPECIAL, 32, 1);

    accept(p, ".visible");
    NEED(accept(p, ".entry") && word(p, kernel->name) && accept(p, "("));
    while (!accept(p, ")")) {
        char name[MAX_NAME];
        int bits;
        NEED(kernel->parameter_count < MAX_PARAMETERS && (!kernel->parameter_count || accept(p, ",")));
        NEED(accept(p, ".param") && declared_bits(p, &bits) && bits > 1 && word(p, name));
        NEED(declare(p, name, PARAMETER, bits, 0));
        kernel->parameter_bytes[kernel->parameter_count++] = bits / 8;
    }
    NEED(accept(p, "{"));
    while (!accept(p, "}")) NEED(statement(p));
    for (int i = 0; i < kernel->length; i++)
        if (kernel->code[i].opcode == OP_BRANCH)
            NEED((kernel->code[i].offset = find_label(p, p->branch_targets[i])) >= 0);
    return true;
}

/* PTX that is too new has had a code of its own since CUDA 11.1. */
CUresult ptx_too_new(void) {
    return library_cuda_level >= 11010 ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_ERROR_INVALID_PTX;
}

static CUresult module(Parser *p, const Device *device) {
    char text[MAX_NAME];
    int major, minor, target;
    advance(p);
    if (!accept(p, ".version")) return CUDA_ERROR_INVALID_IMAGE;
    if (!word(p, text) || sscanf(text, "%d.%d", &major, &minor) != 2) return CUDA_ERROR_INVALID_PTX;
    if (device && major * 10 + minor > library_ptx_level) return ptx_too_new();
    bool valid = accept(p, ".target") && word(p, text) && sscanf(text, "sm_%d", &target) == 1 &&
                 (!device || target <= device->major * 10 + device->minor) && accept(p, ".address_size") &&
                 accept(p, "64");
    while (valid && *p->token) valid = entry(p);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult ptx_parse(const char *text, const Device *device, CUfunction *kernels) {
    Parser *p = calloc(1, sizeof *p);
    p->rest = text;
    CUresult result = module(p, device);
    if (result) ptx_free(p->kernel);
    else *kernels = p->kernel;
    free(p);
    return result;
}

void ptx_free(CUfunction kernels) {
    for (CUfunction next; kernels; kernels = next) {
        next = kernels->next;
        free(kernels);
    }
}
