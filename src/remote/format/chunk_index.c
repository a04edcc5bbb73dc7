/* Converts a chunk index to and from its JSON. A variable index lists the chunks' stored sizes as
 * base64 of one zstd frame, which holds these big-endian fields:
 *
 *     int32 count
 *     int32 base, int8 width, and each size but the last, less the base, in width bytes
 *     int32 the last size
 *
 * The second line is absent if the count is 1. */
#include "format/chunk_index.h"

#include <zstd.h>

#include "klamm/base/assert.h"
#include "klamm/base/crypto.h"
#include "klamm/base/endian.h"

#define MAX_VARIABLE_CHUNKS (INT32_MAX / KL_MIN_COMPRESSED_CHUNK_BYTES + 1)

int64_t kl_chunk_stored_position(const struct kl_chunk_index *index, int64_t chunk)
{
    if (chunk == 0) {
        return 0;
    }
    if (index->stored_ends) {
        return index->stored_ends[chunk - 1];
    }
    return (chunk - 1) * index->stored_chunk_bytes +
           (chunk == kl_chunk_count(index) ? index->stored_last_bytes : index->stored_chunk_bytes);
}

static int32_t stored_size(const struct kl_chunk_index *index, int64_t chunk)
{
    return (int32_t)(kl_chunk_stored_position(index, chunk + 1) -
                     kl_chunk_stored_position(index, chunk));
}

static void encode_sizes(const struct kl_chunk_index *index, struct kl_buf *out)
{
    const int64_t last = kl_chunk_count(index) - 1;
    KL_ASSERT(last >= 0);
    kl_store_i32(kl_buf_extend(out, 4), (int32_t)last + 1);
    if (last > 0) {
        int32_t base = INT32_MAX;
        int32_t largest = 0;
        for (int64_t chunk = 0; chunk < last; chunk++) {
            base = KL_MIN(base, stored_size(index, chunk));
            largest = KL_MAX(largest, stored_size(index, chunk));
        }
        uint8_t width = 1;
        while ((int64_t)(largest - base) >> (8 * width) != 0) {
            width++;
        }
        kl_store_i32(kl_buf_extend(out, 4), base);
        kl_buf_append(out, &width, 1);
        for (int64_t chunk = 0; chunk < last; chunk++) {
            uint8_t excess[4];
            kl_store_i32(excess, stored_size(index, chunk) - base);
            kl_buf_append(out, excess + 4 - width, width);
        }
    }
    kl_store_i32(kl_buf_extend(out, 4), stored_size(index, last));
}

static json_t *sizes_to_json(const struct kl_chunk_index *index)
{
    struct kl_buf encoded = { 0 };
    struct kl_buf frame = { 0 };
    struct kl_buf text = { 0 };
    encode_sizes(index, &encoded);
    const size_t room = ZSTD_compressBound(encoded.size);
    frame.size = ZSTD_compress(kl_buf_reserve(&frame, room), room, encoded.data, encoded.size,
                               ZSTD_CLEVEL_DEFAULT);
    KL_ASSERT(!ZSTD_isError(frame.size));
    kl_base64_encode(&text, kl_buf_bytes(&frame));
    json_t *json = kl_json_text(kl_buf_str(&text));
    kl_buf_fini(&text);
    kl_buf_fini(&frame);
    kl_buf_fini(&encoded);
    return json;
}

json_t *kl_chunk_index_to_json(const struct kl_chunk_index *index)
{
    json_t *json =
        KL_JSON_OBJECT({ "type", json_string(index->stored_ends ? "variable" : "fixed") },
                       { "originalChunkSize", json_integer(index->chunk_bytes) },
                       { "originalFileSize", json_integer(index->segment_bytes) });
    if (index->stored_ends) {
        json_object_set_new(json, "transformedChunks", sizes_to_json(index));
    } else {
        json_object_set_new(json, "transformedChunkSize", json_integer(index->stored_chunk_bytes));
        json_object_set_new(json, "finalTransformedChunkSize",
                            json_integer(index->stored_last_bytes));
    }
    return json;
}

static bool is_size(json_int_t number, json_int_t least)
{
    return number >= least && number <= INT32_MAX;
}

static bool decode_sizes(struct kl_bytes encoded, size_t count, int64_t *ends)
{
    if (encoded.size < (count > 1 ? 13 : 8) || kl_load_i32(encoded.data) != (int64_t)count) {
        return false;
    }
    const uint8_t *at = encoded.data + 4;
    int64_t end = 0;
    if (count > 1) {
        const int64_t base = kl_load_i32(at);
        const size_t width = at[4];
        at += 5;
        if (width < 1 || width > 4 || encoded.size != 13 + (count - 1) * width) {
            return false;
        }
        for (size_t chunk = 0; chunk < count - 1; chunk++, at += width) {
            uint8_t excess[4] = { 0 };
            memcpy(excess + 4 - width, at, width);
            const int64_t size = base + kl_load_i32(excess);
            if (!is_size(size, 1)) {
                return false;
            }
            ends[chunk] = end += size;
        }
    }
    ends[count - 1] = end + kl_load_i32(at);
    return ends[count - 1] > end && at + 4 == encoded.data + encoded.size;
}

static enum kl_status sizes_from_text(const char *text, struct kl_arena *arena,
                                      struct kl_chunk_index *index, struct kl_error *error)
{
    const size_t count = (size_t)kl_chunk_count(index);
    if (count == 0 || count > MAX_VARIABLE_CHUNKS) {
        return kl_fail(error, KL_CORRUPT, "a variable chunk index must have 1 to %d chunks",
                       MAX_VARIABLE_CHUNKS);
    }
    struct kl_arena scratch = { 0 };
    struct kl_bytes frame;
    int64_t *ends = kl_arena_alloc(arena, count * sizeof(*ends));
    bool is_valid = kl_base64_decode(kl_str_from(text), &scratch, &frame);
    if (is_valid) {
        const size_t room = 13 + 4 * count;
        uint8_t *encoded = kl_arena_alloc(&scratch, room);
        const size_t size = ZSTD_decompress(encoded, room, frame.data, frame.size);
        is_valid =
            !ZSTD_isError(size) && decode_sizes((struct kl_bytes){ encoded, size }, count, ends);
    }
    kl_arena_fini(&scratch);
    index->stored_ends = ends;
    return is_valid ? KL_OK
                    : kl_fail(error, KL_CORRUPT,
                              "transformedChunks does not hold the sizes of %zu chunks", count);
}

enum kl_status kl_chunk_index_from_json(json_t *json, struct kl_arena *arena,
                                        struct kl_chunk_index *index, struct kl_error *error)
{
    const char *type;
    const char *sizes = NULL;
    json_int_t chunk_bytes;
    json_int_t segment_bytes;
    json_int_t stored_chunk_bytes = -1;
    json_int_t stored_last_bytes = -1;
    json_error_t problem;
    if (json_unpack_ex(json, &problem, JSON_STRICT, "{s:s, s:I, s:I, s?I, s?I, s?s}", "type", &type,
                       "originalChunkSize", &chunk_bytes, "originalFileSize", &segment_bytes,
                       "transformedChunkSize", &stored_chunk_bytes, "finalTransformedChunkSize",
                       &stored_last_bytes, "transformedChunks", &sizes) != 0) {
        return kl_fail(error, KL_CORRUPT, "chunkIndex: %s", problem.text);
    }
    *index = (struct kl_chunk_index){ .chunk_bytes = chunk_bytes, .segment_bytes = segment_bytes };
    if (is_size(chunk_bytes, 1) && is_size(segment_bytes, 0)) {
        if (strcmp(type, "variable") == 0 && sizes) {
            return sizes_from_text(sizes, arena, index, error);
        }
        if (strcmp(type, "fixed") == 0 && is_size(stored_chunk_bytes, 1) &&
            is_size(stored_last_bytes, 0)) {
            index->stored_chunk_bytes = stored_chunk_bytes;
            index->stored_last_bytes = stored_last_bytes;
            return KL_OK;
        }
    }
    return kl_fail(error, KL_CORRUPT, "chunkIndex has an unknown type, or a missing or wrong size");
}
