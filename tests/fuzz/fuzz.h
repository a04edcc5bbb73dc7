/* What a fuzz target is, and what it may use. libfuzzer.c drives one to search for faults, and
 * replay.c runs its seeds and its kept findings as a test. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/assert.h"
#include "klamm/base/buf.h"
#include "klamm/base/random.h"
#include "klamm/base/status.h"
#include "klamm/protocol/schema.h"

/* An input is a few pieces, such as records or files, with this between them. Unlike lengths, it
 * survives insertions, and leaves a text readable. */
#define FUZZ_SEPARATOR "\n~~~~\n"
#define FUZZ_MAX_PIECES 48

/* How long anything may take that must happen. */
#define FUZZ_PATIENCE_MS 100000

/* Each piece is an allocation of exactly its size, which the target may overwrite. */
struct fuzz_input {
    struct kl_bytes items[FUZZ_MAX_PIECES];
    size_t count;           /* At least one. */
    struct kl_arena *arena; /* Lasts for this input. */
    int64_t patience_ms;    /* How long to wait for what the input may rightly prevent. */
};

/* Where a piece holds a message, so that it can be changed field by field. */
struct fuzz_place {
    const struct kl_schema *schema;
    int16_t version;
    size_t offset;
};

struct fuzz_target {
    const char *name;
    /* Makes inputs with fuzz_seed_piece and fuzz_seed_end. run must accept every one. */
    void (*seed)(struct kl_rng *rng, struct kl_arena *arena);
    /* Returns whether the product accepted the input, and aborts if a property does not hold. */
    bool (*run)(const struct fuzz_input *input);

    /* These may be NULL. */
    void (*start)(void);
    void (*stop)(void);
    bool (*locate)(struct kl_bytes piece, struct kl_rng *rng, struct fuzz_place *place);
};

/* Makes the target ready, and its seeds. Exits if there is none of that name. */
const struct fuzz_target *fuzz_start(const char *name);
bool fuzz_run(struct kl_bytes data, int64_t patience_ms);
void fuzz_stop(void);

/* The pieces point into data. */
struct fuzz_input fuzz_split(struct kl_bytes data);

/* Starts the next piece of a seed, for the caller to append to. */
struct kl_buf *fuzz_seed_piece(void);
void fuzz_seed_end(void);
/* A whole seed. */
void fuzz_seed_text(const char *text);
const struct kl_bytes_array *fuzz_seeds(void);

/* Takes the first byte, or gives 0. */
uint8_t fuzz_take_byte(struct kl_bytes *bytes);
/* Empty if there is no such piece. */
struct kl_bytes fuzz_piece(const struct fuzz_input *input, size_t index);
/* Terminated, and cut at a zero byte. */
const char *fuzz_text(const struct fuzz_input *input, size_t index);

/* Whether status is KL_OK. Any other must come with a cause; error starts zeroed. */
bool fuzz_is_ok(enum kl_status status, const struct kl_error *error);
/* For steps that must not fail. */
#define FUZZ_MUST(call, error) \
    ((call) == KL_OK ? (void)0 : kl_panic(__FILE__, __LINE__, (error).message))

/* A path in a directory that lasts until fuzz_stop. */
const char *fuzz_path(struct kl_arena *arena, const char *name);
void fuzz_write_file(const char *path, struct kl_bytes contents);

/* Gives each whole batch or old message at the front of bytes its right checksum, in place. */
void fuzz_seal_batches(struct kl_bytes bytes);
