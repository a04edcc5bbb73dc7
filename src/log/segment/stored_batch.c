/* Parses the headers and verifies the checksums of stored batches, in message formats v0 to v2. */
#include "klamm/log/stored_batch.h"

#include <zlib.h>

#include "klamm/base/endian.h"
#include "klamm/record/builder.h"

/* Every message format starts with an offset and a length, and has its magic byte at the same
 * position. */
#define LENGTH_AT 8
#define PREFIX_BYTES 12
#define MAGIC_AT 16

#define LEGACY_CRC_AT 12
#define LEGACY_TIMESTAMP_AT 18
#define FORMAT_0_MIN_BYTES 26
#define FORMAT_1_MIN_BYTES 34

static enum kl_status parse_legacy(struct kl_bytes bytes, struct kl_stored_batch *parsed)
{
    if (bytes.size < FORMAT_0_MIN_BYTES) {
        return KL_AGAIN;
    }
    const bool has_timestamp = bytes.data[MAGIC_AT] == 1;
    const int64_t offset = kl_load_i64(bytes.data);
    const int64_t size = PREFIX_BYTES + (int64_t)kl_load_i32(bytes.data + LENGTH_AT);
    if (offset < 0 || offset == INT64_MAX ||
        size < (has_timestamp ? FORMAT_1_MIN_BYTES : FORMAT_0_MIN_BYTES)) {
        return KL_CORRUPT;
    }
    parsed->is_legacy = true;
    parsed->header = kl_batch_header_empty();
    parsed->header.base_offset = offset;
    parsed->header.last_offset_delta = 0;
    parsed->header.size_bytes = (size_t)size;
    parsed->header.record_count = 1;
    if (has_timestamp) {
        parsed->header.max_timestamp = kl_load_i64(bytes.data + LEGACY_TIMESTAMP_AT);
    }
    return KL_OK;
}

enum kl_status kl_stored_batch_parse(struct kl_bytes bytes, struct kl_stored_batch *parsed)
{
    *parsed = (struct kl_stored_batch){ 0 };
    if (bytes.size > MAGIC_AT && bytes.data[MAGIC_AT] < 2) {
        return parse_legacy(bytes, parsed);
    }
    const enum kl_status status = kl_batch_header_parse(bytes, &parsed->header, NULL);
    return status == KL_OK || status == KL_AGAIN ? status : KL_CORRUPT;
}

bool kl_stored_batch_checksum_matches(const struct kl_stored_batch *parsed, const uint8_t *batch)
{
    const size_t size = parsed->header.size_bytes;
    if (parsed->is_legacy) {
        return crc32_z(0, batch + MAGIC_AT, size - MAGIC_AT) ==
               (uint32_t)kl_load_i32(batch + LEGACY_CRC_AT);
    }
    return kl_batch_crc_matches((struct kl_bytes){ batch, size });
}

bool kl_stored_batch_read_marker(struct kl_stored_batch *parsed, const uint8_t *batch)
{
    if (!parsed->header.is_control || parsed->header.producer_id < 0) {
        return true;
    }
    const struct kl_bytes bytes = { batch, parsed->header.size_bytes };
    const enum kl_status status = kl_marker_parse(bytes, &parsed->header, &parsed->marker);
    parsed->is_marker = status == KL_OK;
    return status == KL_OK || status == KL_NOT_FOUND;
}

enum kl_status kl_stored_batch_next(struct kl_bytes *rest, struct kl_bytes *batch,
                                    struct kl_stored_batch *parsed)
{
    const enum kl_status status = kl_stored_batch_parse(*rest, parsed);
    if (status != KL_OK) {
        return status;
    }
    const size_t size = parsed->header.size_bytes;
    if (size > rest->size) {
        return KL_AGAIN;
    }
    if (!kl_stored_batch_read_marker(parsed, rest->data)) {
        return KL_CORRUPT;
    }
    *batch = (struct kl_bytes){ rest->data, size };
    *rest = (struct kl_bytes){ rest->data + size, rest->size - size };
    return KL_OK;
}
