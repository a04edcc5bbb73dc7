/* libFuzzer's entry points and the custom mutator. $KLAMM_FUZZ_TARGET names the target, and
 * $KLAMM_FUZZ_SEEDS the directory that the target's seeds are written to. */
#include <ctype.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "fuzz.h"
#include "klamm/base/endian.h"
#include "message_generator.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

/* How much a piece or a field may grow in one mutation. */
#define GROWTH_BYTES 64

#define FUZZING_OPTIONAL_WAIT_MS 150

static const struct fuzz_target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    const char *name = getenv("KLAMM_FUZZ_TARGET");
    const char *dir = getenv("KLAMM_FUZZ_SEEDS");
    target = fuzz_start(name ? name : "");
    struct kl_arena arena = { 0 };
    for (size_t i = 0; dir && i < fuzz_seeds()->count; i++) {
        fuzz_write_file(kl_arena_format(&arena, "%s/%zu", dir, i).data, fuzz_seeds()->items[i]);
    }
    kl_arena_fini(&arena);
    /* Exit handlers run in reverse order, so initialise OpenSSL before registering fuzz_stop. Its
     * cleanup must run after the node's threads have ended, or their OpenSSL thread-local state
     * leaks. */
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, NULL);
    return atexit(fuzz_stop);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run((struct kl_bytes){ data, size }, FUZZING_OPTIONAL_WAIT_MS);
    return 0;
}

static struct kl_bytes mutate_bytes(struct kl_bytes bytes, struct kl_arena *arena)
{
    uint8_t *copy = kl_arena_alloc(arena, bytes.size + GROWTH_BYTES);
    if (bytes.size > 0) {
        memcpy(copy, bytes.data, bytes.size);
    }
    return (struct kl_bytes){ copy, LLVMFuzzerMutate(copy, bytes.size, bytes.size + GROWTH_BYTES) };
}

/* Changes one field of the message in a piece, and keeps it well formed. */
static bool change_field(struct kl_bytes *piece, struct kl_rng *rng, struct kl_arena *arena)
{
    struct fuzz_message_location location;
    if (!target->locate || !target->locate(*piece, rng, &location)) {
        return false;
    }
    struct kl_decoder decoder = {
        .rest = { piece->data + location.offset, piece->size - location.offset },
        .arena = arena,
    };
    void *message = kl_message_new(location.schema, arena);
    if (!kl_decode(&decoder, location.schema, location.version, message)) {
        return false;
    }
    const struct fuzz_generator generator = { rng, arena, location.version, mutate_bytes };
    fuzz_change_message(&generator, location.schema, message);

    struct kl_buf out = { 0 };
    kl_buf_append(&out, piece->data, location.offset);
    kl_encode_buf(&out, location.schema, location.version, message);
    kl_buf_append(&out, decoder.rest.data, decoder.rest.size);
    *piece = kl_arena_bytes(arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
    return true;
}

/* Writes an integer boundary value at a random position: as decimal text if digits are there, and
 * otherwise as a big-endian integer. */
static struct kl_bytes insert_boundary_value(struct kl_bytes piece, struct kl_rng *rng,
                                             struct kl_arena *arena)
{
    static const int64_t edges[] = { INT64_MAX,     INT64_MAX - INT32_MAX - 3,
                                     INT64_MIN + 1, INT32_MAX,
                                     INT32_MIN,     0 };
    const int64_t edge =
        edges[kl_rng_below(rng, KL_COUNT_OF(edges))] - (int64_t)kl_rng_below(rng, 2);
    const size_t at = kl_rng_below(rng, piece.size + 1);
    size_t start = at;
    size_t end = at;
    while (end < piece.size && isdigit(piece.data[end])) {
        end++;
    }
    while (end > at && start > 0 && isdigit(piece.data[start - 1])) {
        start--;
    }
    struct kl_buf out = { 0 };
    kl_buf_append(&out, piece.data, start);
    if (end > at) {
        kl_buf_printf(&out, "%0*" PRId64, (int)(end - start), edge);
    } else if (edge == (int32_t)edge) {
        kl_store_i32(kl_buf_extend(&out, sizeof(int32_t)), (int32_t)edge);
    } else {
        kl_store_i64(kl_buf_extend(&out, sizeof(int64_t)), edge);
    }
    end = end > at ? end : KL_MIN(out.size, piece.size);
    kl_buf_append(&out, piece.data + end, piece.size - end);
    piece = kl_arena_bytes(arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
    return piece;
}

static void insert(struct fuzz_input *input, struct kl_bytes piece, struct kl_rng *rng)
{
    if (input->count < FUZZ_MAX_PIECES) {
        const size_t at = kl_rng_below(rng, input->count + 1);
        memmove(&input->items[at + 1], &input->items[at], (input->count++ - at) * sizeof(piece));
        input->items[at] = piece;
    }
}

static void mutate(struct fuzz_input *input, struct kl_rng *rng, struct kl_arena *arena)
{
    const size_t at = kl_rng_below(rng, input->count);
    struct kl_bytes *piece = &input->items[at];
    const uint64_t choice = kl_rng_below(rng, 24);
    if (choice < 2) {
        const struct kl_bytes_array *seeds = fuzz_seeds();
        const struct fuzz_input other = fuzz_split(seeds->items[kl_rng_below(rng, seeds->count)]);
        insert(input, other.items[kl_rng_below(rng, other.count)], rng);
    } else if (choice == 2) {
        insert(input, *piece, rng);
    } else if (choice < 6 && input->count > 1) {
        memmove(piece, piece + 1, (--input->count - at) * sizeof(*piece));
    } else if (choice < 10 || !change_field(piece, rng, arena)) {
        *piece = choice % 3 == 0 ? insert_boundary_value(*piece, rng, arena)
                                 : mutate_bytes(*piece, arena);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    struct kl_rng rng = { seed };
    struct kl_arena arena = { 0 };
    struct fuzz_input input = fuzz_split((struct kl_bytes){ data, size });
    mutate(&input, &rng, &arena);

    struct kl_buf out = { 0 };
    for (size_t i = 0; i < input.count; i++) {
        kl_buf_append_str(&out, i > 0 ? KL_STR(FUZZ_SEPARATOR) : KL_STR(""));
        kl_buf_append(&out, input.items[i].data, input.items[i].size);
    }
    size = KL_MIN(out.size, max_size);
    memcpy(data, kl_buf_bytes(&out).data, size);
    kl_buf_fini(&out);
    kl_arena_fini(&arena);
    return size;
}
