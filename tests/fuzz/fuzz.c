/* The table of fuzz targets, and the helpers for inputs, seeds and scratch files. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "klamm/base/alloc.h"
#include "klamm/base/endian.h"
#include "klamm/base/file.h"
#include "klamm/record/batch.h"

/* The build defines FUZZ_TARGETS as X(name) for each target. */
#define X(name) extern const struct fuzz_target fuzz_##name;
FUZZ_TARGETS
#undef X
#define X(name) &fuzz_##name,
static const struct fuzz_target *const targets[] = { FUZZ_TARGETS };
#undef X

static const struct fuzz_target *target;
static char *scratch_dir;

static struct kl_arena seed_arena;
static struct kl_bytes_array seeds;
static struct kl_buf open_seed;
static size_t open_seed_pieces;

const struct fuzz_target *fuzz_start(const char *name)
{
    for (size_t i = 0; i < KL_COUNT_OF(targets); i++) {
        target = strcmp(targets[i]->name, name) == 0 ? targets[i] : target;
    }
    if (!target) {
        (void)fprintf(stderr, "there is no fuzz target named '%s'\n", name);
        exit(2);
    }
    const char *parent = getenv("TMPDIR");
    scratch_dir = kl_format("%s/klamm-fuzz-XXXXXX", parent ? parent : "/tmp");
    const bool is_made = mkdtemp(scratch_dir) != NULL;
    KL_ASSERT(is_made);

    if (target->start) {
        target->start();
    }
    struct kl_rng rng = { 1 };
    struct kl_arena arena = { 0 };
    target->seed(&rng, &arena);
    kl_arena_fini(&arena);
    KL_ASSERT(seeds.count > 0 && open_seed_pieces == 0);
    return target;
}

void fuzz_stop(void)
{
    if (target->stop) {
        target->stop();
    }
    struct kl_error error;
    FUZZ_MUST(kl_path_remove(scratch_dir, &error), error);
}

struct fuzz_input fuzz_split(struct kl_bytes data)
{
    const size_t gap = strlen(FUZZ_SEPARATOR);
    struct fuzz_input input = { 0 };
    data = data.data ? data : KL_BYTES_EMPTY;
    while (input.count < FUZZ_MAX_PIECES) {
        const uint8_t *end = memmem(data.data, data.size, FUZZ_SEPARATOR, gap);
        const size_t size = end ? (size_t)(end - data.data) : data.size;
        input.items[input.count++] = (struct kl_bytes){ data.data, size };
        if (!end) {
            break;
        }
        data = (struct kl_bytes){ end + gap, data.size - size - gap };
    }
    return input;
}

bool fuzz_run(struct kl_bytes data, int64_t optional_wait_ms)
{
    struct kl_arena arena = { 0 };
    struct fuzz_input input = fuzz_split(data);
    input.arena = &arena;
    input.optional_wait_ms = optional_wait_ms;
    for (size_t i = 0; i < input.count; i++) {
        uint8_t *copy = kl_memdup(input.items[i].data, input.items[i].size);
        kl_arena_on_fini(&arena, free, copy);
        input.items[i].data = copy;
    }
    const bool is_accepted = target->run(&input);
    kl_arena_fini(&arena);
    return is_accepted;
}

struct kl_buf *fuzz_seed_piece(void)
{
    if (open_seed_pieces++ > 0) {
        kl_buf_append_str(&open_seed, KL_STR(FUZZ_SEPARATOR));
    }
    KL_ASSERT(open_seed_pieces <= FUZZ_MAX_PIECES);
    return &open_seed;
}

void fuzz_seed_end(void)
{
    *kl_bytes_push(&seed_arena, &seeds) = kl_arena_bytes(&seed_arena, kl_buf_bytes(&open_seed));
    kl_buf_fini(&open_seed);
    open_seed_pieces = 0;
}

void fuzz_seed_text(const char *text)
{
    kl_buf_append_str(fuzz_seed_piece(), kl_str_from(text));
    fuzz_seed_end();
}

const struct kl_bytes_array *fuzz_seeds(void)
{
    return &seeds;
}

uint8_t fuzz_take_byte(struct kl_bytes *bytes)
{
    if (bytes->size == 0) {
        return 0;
    }
    bytes->size--;
    return *bytes->data++;
}

struct kl_bytes fuzz_piece(const struct fuzz_input *input, size_t index)
{
    return index < input->count ? input->items[index] : KL_BYTES_EMPTY;
}

const char *fuzz_text(const struct fuzz_input *input, size_t index)
{
    struct kl_str text = kl_bytes_str(fuzz_piece(input, index));
    text.size = strnlen(text.data, text.size);
    return kl_arena_str(input->arena, text).data;
}

bool fuzz_is_ok(enum kl_status status, const struct kl_error *error)
{
    KL_ASSERT(status == KL_OK || error->message[0] != '\0');
    return status == KL_OK;
}

const char *fuzz_path(struct kl_arena *arena, const char *name)
{
    return kl_arena_format(arena, "%s/%s", scratch_dir, name).data;
}

void fuzz_write_file(const char *path, struct kl_bytes contents)
{
    struct kl_file file;
    struct kl_error error;
    FUZZ_MUST(kl_file_open(&file, path, KL_FILE_REPLACE, &error), error);
    FUZZ_MUST(kl_file_write(&file, 0, contents.data, contents.size, &error), error);
    kl_file_close(&file);
}

void fuzz_fix_batch_checksums(struct kl_bytes bytes)
{
    enum {
        LENGTH_AT = 8,
        OLD_CRC_AT = 12,
        MAGIC_AT = 16,
        CRC_AT = 17,
        ATTRIBUTES_AT = 21
    };
    uint8_t *at = (uint8_t *)bytes.data;
    for (size_t left = bytes.size; left > ATTRIBUTES_AT;) {
        const size_t size = (size_t)(uint32_t)kl_load_i32(at + LENGTH_AT) + OLD_CRC_AT;
        if (size <= ATTRIBUTES_AT || size > left) {
            return;
        }
        if (at[MAGIC_AT] < 2) {
            kl_store_i32(at + OLD_CRC_AT, (int32_t)crc32(0, at + MAGIC_AT, (uInt)size - MAGIC_AT));
        } else {
            const struct kl_bytes covered = { at + ATTRIBUTES_AT, size - ATTRIBUTES_AT };
            kl_store_i32(at + CRC_AT, (int32_t)kl_crc32c(0, covered));
        }
        at += size;
        left -= size;
    }
}
