/* The interface of a fuzz target, and the helpers that targets share. libfuzzer.c fuzzes a target,
 * and replay.c runs its seeds and saved findings as a regression test. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/assert.h"
#include "klamm/base/buf.h"
#include "klamm/base/random.h"
#include "klamm/base/status.h"
#include "klamm/protocol/schema.h"

/* An input consists of pieces, such as records or files, with this separator between them. Unlike
 * length prefixes, a separator survives insertions and keeps text inputs readable. */
#define FUZZ_SEPARATOR "\n~~~~\n"
#define FUZZ_MAX_PIECES 48

/* The timeout for anything that must happen, whatever the input. */
#define FUZZ_TIMEOUT_MS 100000

/* Each piece is an allocation of exactly its size, which the target may overwrite. */
struct fuzz_input {
    struct kl_bytes items[FUZZ_MAX_PIECES];
    size_t count;           /* At least one. */
    struct kl_arena *arena; /* Freed after this input. */
    /* How long to wait for an event that the input may legitimately prevent. */
    int64_t optional_wait_ms;
};

/* The position and type of a protocol message in a piece, for mutating it field by field. */
struct fuzz_message_location {
    const struct kl_schema *schema;
    int16_t version;
    size_t offset;
};

struct fuzz_target {
    const char *name;
    /* Builds the seed inputs with fuzz_seed_piece and fuzz_seed_end. run must accept them all. */
    void (*seed)(struct kl_rng *rng, struct kl_arena *arena);
    /* Returns whether Klamm accepted the input. Aborts if an invariant does not hold. */
    bool (*run)(const struct fuzz_input *input);

    /* These may be NULL. */
    void (*start)(void);
    void (*stop)(void);
    bool (*locate)(struct kl_bytes piece, struct kl_rng *rng,
                   struct fuzz_message_location *location);
};

/* Starts the named target and builds its seeds. Exits if there is no such target. */
const struct fuzz_target *fuzz_start(const char *name);
bool fuzz_run(struct kl_bytes data, int64_t optional_wait_ms);
void fuzz_stop(void);

/* Splits data at each FUZZ_SEPARATOR. The pieces point into data. */
struct fuzz_input fuzz_split(struct kl_bytes data);

/* Starts the next piece of a seed, for the caller to append to. */
struct kl_buf *fuzz_seed_piece(void);
void fuzz_seed_end(void);
/* Appends text as the last piece of the current seed, and ends the seed. */
void fuzz_seed_text(const char *text);
const struct kl_bytes_array *fuzz_seeds(void);

/* Removes and returns the first byte, or returns 0 if there is none. */
uint8_t fuzz_take_byte(struct kl_bytes *bytes);
/* Returns the piece at index, or empty bytes if there is no such piece. */
struct kl_bytes fuzz_piece(const struct fuzz_input *input, size_t index);
/* Returns a piece as a NUL-terminated string, cut at its first NUL byte. */
const char *fuzz_text(const struct fuzz_input *input, size_t index);

/* Whether status is KL_OK. Aborts if a failure has no error message, so the caller must zero error
 * before the call that may set it. */
bool fuzz_is_ok(enum kl_status status, const struct kl_error *error);
/* Aborts with the error's message if the call fails. */
#define FUZZ_MUST(call, error) \
    ((call) == KL_OK ? (void)0 : kl_panic(__FILE__, __LINE__, (error).message))

/* Returns a path in the scratch directory, which fuzz_stop removes. */
const char *fuzz_path(struct kl_arena *arena, const char *name);
void fuzz_write_file(const char *path, struct kl_bytes contents);

/* Recomputes, in place, the CRC of each complete record batch or legacy message at the start of
 * bytes, so that mutated data gets past the CRC check. */
void fuzz_fix_batch_checksums(struct kl_bytes bytes);
