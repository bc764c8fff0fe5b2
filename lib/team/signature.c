#include "signature.h"

#include "core/arithmetic.h"
#include "core/names.h"
#include "team.h"
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Those from AS_BUFFER on count only on the GPU. A setting of 0, and a choice with no text, are not printed. */
enum format { AS_NUMBER, AS_FLOAT, AS_TYPE, AS_OP, AS_CHOICE, AS_BUFFER, AS_SETTING, AS_ALGORITHM };

struct field {
    const char *label;
    unsigned first_bit, bits; /* in the signature, which is little-endian */
    enum format format;
    const char *choices;
};

/* clang-format off */
#define FIELD(label, member, shift, ...) {label, 8 * offsetof(struct isomem_signature, member) + (shift), __VA_ARGS__}
#define BITS(label, member, shift, bits) FIELD(label, member, shift, bits, AS_NUMBER, NULL)
#define NUMBER(label, member) BITS(label, member, 0, 8 * sizeof((struct isomem_signature *)0)->member)
#define CHOICE(label, member, shift, bits, choices) FIELD(label, member, shift, bits, AS_CHOICE, choices)
#define DTYPE FIELD("dtype", dtype, 0, 8, AS_TYPE, NULL)
#define REDUCTION DTYPE, FIELD("op", op, 0, 6, AS_OP, NULL), CHOICE("factor", op, 6, 1, "|given"), \
    CHOICE("accumulate", op, 7, 1, "|native")
#define FLOAT(label, member, shift) FIELD(label, member, shift, 32, AS_FLOAT, NULL)
#define PRODUCT(rows) BITS(rows, count, 32, 32), BITS("n", count, 0, 32), BITS("k", src, 32, 32), DTYPE, \
    CHOICE("path", op, 0, 8, "auto|fused|thin|general")
#define BUFFER(label, member) FIELD(label, member, 0, 64, AS_BUFFER, NULL)
#define BUFFERS BUFFER("src", src), BUFFER("dest", dest)
#define SETTING(label, member, shift, bits) FIELD(label, member, shift, bits, AS_SETTING, NULL)
#define LAUNCH FIELD("algorithm", algorithm, 0, 7, AS_ALGORITHM, NULL), \
    CHOICE("caller", algorithm, 7, 1, "|the program's kernel"), SETTING("blocks", blocks, 0, 16), \
    SETTING("threads", threads, 0, 16)
#define NO_FIELDS {0}
#define ROW(NAME, name, ...) [ISOMEM_COLLECTIVE_##NAME] = {name, (const struct field[]){__VA_ARGS__, {0}}},
/* clang-format on */

static const struct row {
    const char *name;
    const struct field *fields;
} table[] = {{"an unknown call", (const struct field[]){{0}}}, ISOMEM_COLLECTIVES(ROW)};

enum { ARGUMENTS = 3, LAUNCH_FIELDS = 4 };

/* The rows of the program's own collectives. They are only ever added, so readers need no lock. */
static struct added_row {
    struct added_row *next;
    uint16_t digest;
    struct words {
        char name[56], labels[ARGUMENTS][24];
        uint8_t kinds[ARGUMENTS];
    } words;
    struct field fields[ARGUMENTS + LAUNCH_FIELDS + 1];
    struct row row;
} * _Atomic added_rows;

static struct added_row *find_added(uint16_t digest) {
    struct added_row *added = atomic_load(&added_rows);
    while (added && added->digest != digest)
        added = added->next;
    return added;
}

static struct added_row *add_row(uint16_t digest, const struct words *words) {
    static const struct field launch[LAUNCH_FIELDS] = {LAUNCH};
    struct added_row *added = calloc(1, sizeof *added);
    if (!added)
        return NULL;
    added->next = atomic_load(&added_rows), added->digest = digest, added->words = *words;
    added->row = (struct row){added->words.name, added->fields};
    struct field *field = added->fields;
    for (int i = 0; i < ARGUMENTS; i++) {
        const char *label = added->words.labels[i];
        const struct field by_kind[] = {[ISOMEM_INTEGER_ARGUMENT] = BITS(label, count, 64 * i, 64),
                                        [ISOMEM_FLOAT_ARGUMENT] = FLOAT(label, count, 64 * i),
                                        [ISOMEM_SYMMETRIC_ARGUMENT] = FIELD(label, count, 64 * i, 64, AS_BUFFER, NULL)};
        if (label[0])
            *field++ = by_kind[words->kinds[i]];
    }
    memcpy(field, launch, sizeof launch);
    atomic_store(&added_rows, added);
    return added;
}

static int copy_word(const char *call, const char *what, char *to, size_t room, const char *from) {
    if (!from || !from[0] || strlen(from) >= room)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "%s is \"%.80s\", allowed 1..%zu characters", what,
                           from ? from : "", room - 1);
    memcpy(to, from, strlen(from) + 1);
    return SHMEMX_SUCCESS;
}

int isomem_name_collective(const char *call, const shmemx_signature_t *given, struct isomem_signature *signature) {
    static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
    struct words words = {{0}, {{0}}, {0}};
    int code = copy_word(call, "signature->name", words.name, sizeof words.name, given->name);
    for (int i = 0; i < ARGUMENTS && !code; i++) {
        const shmemx_argument_t *argument = &given->arguments[i];
        if ((unsigned)argument->kind > ISOMEM_SYMMETRIC_ARGUMENT)
            return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                               "signature->arguments[%d] is neither zero nor made by a shmemx_ call", i);
        words.kinds[i] = (uint8_t)argument->kind;
        if (argument->label || argument->kind || argument->integer)
            code = copy_word(call, "an argument's label", words.labels[i], sizeof *words.labels, argument->label);
    }
    if (code)
        return code;
    const uint16_t digest = (uint16_t)(isomem_hash(&words, sizeof words) >> 32);
    pthread_mutex_lock(&adding);
    const struct added_row *added = find_added(digest);
    added = added ? added : add_row(digest, &words);
    pthread_mutex_unlock(&adding);
    if (!added)
        return isomem_out_of_memory(call);
    if (memcmp(&added->words, &words, sizeof words) != 0)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "PEs could not tell %s from %s, whose digest is the same; change a name or a label",
                           words.name, added->words.name);
    *signature = (struct isomem_signature){
        .collective = ISOMEM_COLLECTIVE_OF_PROGRAM, .dtype = (uint8_t)digest, .op = (uint8_t)(digest >> 8)};
    return SHMEMX_SUCCESS;
}

/* A signature may come from another process, and hold any bytes. */
static const struct row *row_of(const struct isomem_signature *signature) {
    const struct added_row *added = signature->collective == ISOMEM_COLLECTIVE_OF_PROGRAM
                                        ? find_added((uint16_t)(signature->op << 8 | signature->dtype))
                                        : NULL;
    if (added)
        return &added->row;
    return &table[signature->collective < ISOMEM_COLLECTIVE_COUNT ? signature->collective : 0];
}

const char *isomem_collective_name(const struct isomem_signature *signature) { return row_of(signature)->name; }

static uint64_t value_of(const struct isomem_signature *signature, const struct field *field) {
    uint64_t word = 0;
    memcpy(&word, (const char *)signature + field->first_bit / 64 * sizeof word, sizeof word);
    return word >> field->first_bit % 64 & ~0ULL >> (64 - field->bits);
}

static void add_name(struct isomem_text *text, const char *name) { isomem_add_text(text, "%s", name ? name : "?"); }

static void add_value(struct isomem_text *text, const struct field *field, uint64_t value) {
    const char *choice = field->choices;
    float number = 0;
    switch (field->format) {
    case AS_SETTING:
    case AS_NUMBER:
        if (value || field->format == AS_NUMBER)
            isomem_add_text(text, "%" PRId64, (int64_t)value);
        break;
    case AS_FLOAT:
        memcpy(&number, &value, sizeof number);
        isomem_add_text(text, "%.8g", number);
        break;
    case AS_TYPE:
        add_name(text, isomem_type_name(value));
        break;
    case AS_OP:
        add_name(text, isomem_op_name(value));
        break;
    case AS_ALGORITHM:
        add_name(text, value ? shmemx_algorithm_name((shmemx_algorithm_t)value) : "");
        break;
    case AS_CHOICE:
        for (; value && strchr(choice, '|'); value--)
            choice = strchr(choice, '|') + 1;
        isomem_add_text(text, "%.*s", (int)strcspn(choice, "|"), value ? "?" : choice);
        break;
    case AS_BUFFER:
        if (value == ISOMEM_NOT_SYMMETRIC || value == ISOMEM_IN_PLACE)
            add_name(text, value == ISOMEM_IN_PLACE ? "in place" : "ordinary");
        else
            isomem_add_text(text, "symmetric at offset %" PRIu64, value);
        break;
    }
}

void isomem_add_call(struct isomem_text *text, const char *call, const struct isomem_signature *signature) {
    const bool on_host = signature->algorithm == SHMEMX_ALGORITHM_HOST;
    const char *separator = "";
    const char *name = on_host ? call : isomem_collective_name(signature);
    /* The standard's collectives have a grid only when the host launches them. */
    const bool is_standard = signature->collective != ISOMEM_COLLECTIVE_OF_PROGRAM && !strstr(name, "shmemx_");
    isomem_add_text(text, "%.55s%s(", name, signature->blocks && is_standard ? "_on_stream" : "");
    for (const struct field *field = row_of(signature)->fields; field->label; field++) {
        struct isomem_text value = {{0}, 0};
        if (!on_host || field->format < AS_BUFFER)
            add_value(&value, field, value_of(signature, field));
        if (value.length)
            isomem_add_text(text, "%s%s %s", separator, field->label, value.at), separator = ", ";
    }
    isomem_add_text(text, ")");
}

void isomem_add_mismatch(struct isomem_text *text, struct isomem_signer one, struct isomem_signer other) {
    struct isomem_text first = {{0}, 0}, second = {{0}, 0};
    isomem_add_call(&first, one.call, one.signature);
    isomem_add_call(&second, other.call, other.signature);
    const char *separator = ", in ";
    for (const struct field *field = row_of(one.signature)->fields; field->label; field++)
        if (row_of(one.signature) == row_of(other.signature) &&
            value_of(one.signature, field) != value_of(other.signature, field))
            isomem_add_text(text, "%s%s", separator, field->label), separator = " and ";
    const bool look_alike = strcmp(first.at, second.at) == 0;
    isomem_add_text(text, ": PE %d has %s, and PE %d has %s%s", one.pe, first.at, other.pe,
                    look_alike ? "another step of " : "", second.at);
    for (unsigned bit = 0; look_alike && bit < 8 * sizeof *one.signature; bit += 64) {
        const struct field word = {.first_bit = bit, .bits = 64};
        if (value_of(one.signature, &word) != value_of(other.signature, &word))
            isomem_add_text(text, "; word %u is 0x%" PRIx64 " on the first and 0x%" PRIx64 " on the second", bit / 64,
                            value_of(one.signature, &word), value_of(other.signature, &word));
    }
}

void isomem_add_message_mismatch(struct isomem_text *text, const struct isomem_team *team, int rank, bool sends,
                                 uint64_t bytes, uint64_t their_bytes) {
    const int me = isomem_own_pe(team), other = team->pes[rank];
    isomem_add_text(text, "mismatch on team %s: PE %d sends %" PRIu64 " bytes to PE %d, which expects %" PRIu64,
                    team->name, sends ? me : other, sends ? bytes : their_bytes, sends ? other : me,
                    sends ? their_bytes : bytes);
}

void isomem_add_message_wait(struct isomem_text *text, const struct isomem_team *team, int rank, bool sends,
                             uint64_t bytes) {
    isomem_add_text(text, "on team %s for a message of %" PRIu64 " bytes; missing PE %d, which is to %s it", team->name,
                    bytes, team->pes[rank], sends ? "receive" : "send");
}
