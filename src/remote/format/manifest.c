/* Writes and parses a manifest.
 *
 * The plug-in refuses a manifest that has an unknown field, but it skips the whole value of
 * remoteLogSegmentMetadata. So that is where Klamm adds the CRCs of the indexes, which have no
 * checksum of their own. */
#include "format/manifest.h"

#include <inttypes.h>
#include <stdio.h>
#include <zstd.h>

#include "format/encryption.h"
#include "klamm/base/crypto.h"

static const char *const index_names[KL_REMOTE_INDEX_COUNT] = {
    [KL_REMOTE_OFFSET_INDEX] = "offset",
    [KL_REMOTE_TIME_INDEX] = "timestamp",
    [KL_REMOTE_PRODUCER_SNAPSHOT] = "producerSnapshot",
    [KL_REMOTE_LEADER_EPOCHS] = "leaderEpoch",
    [KL_REMOTE_TXN_INDEX] = "transaction",
};

static json_t *indexes_to_json(const struct kl_manifest *manifest)
{
    json_t *json = json_object();
    for (size_t i = 0; i < KL_REMOTE_INDEX_COUNT; i++) {
        const struct kl_index_location *index = &manifest->indexes[i];
        json_object_set_new(json, index_names[i],
                            i == KL_REMOTE_TXN_INDEX && index->size == 0
                                ? json_null()
                                : KL_JSON_OBJECT({ "position", json_integer(index->position) },
                                                 { "size", json_integer(index->size) }));
    }
    return json;
}

static json_t *encryption_to_json(const struct kl_manifest *manifest)
{
    struct kl_buf key = { 0 };
    struct kl_buf aad = { 0 };
    kl_buf_printf(&key, "%.*s:", KL_STR_ARG(manifest->key_pair_id));
    kl_base64_encode(&key, manifest->wrapped_key);
    kl_base64_encode(&aad, manifest->aad);
    json_t *json = KL_JSON_OBJECT({ "dataKey", kl_json_text(kl_buf_str(&key)) },
                                  { "aad", kl_json_text(kl_buf_str(&aad)) });
    kl_buf_fini(&aad);
    kl_buf_fini(&key);
    return json;
}

static json_t *description_to_json(const struct kl_manifest *manifest)
{
    const struct kl_remote_segment *segment = &manifest->description;
    json_t *epochs = json_object();
    KL_EACH(start, segment->epochs) {
        char name[16];
        (void)snprintf(name, sizeof(name), "%" PRId32, start->epoch);
        json_object_set_new(epochs, name, json_integer(start->offset));
    }
    json_t *crcs = json_array();
    for (size_t i = 0; i < KL_REMOTE_INDEX_COUNT; i++) {
        json_array_append_new(crcs, json_integer(manifest->indexes[i].crc));
    }
    json_t *partition = KL_JSON_OBJECT({ "topic", kl_json_text(segment->topic) },
                                       { "partition", json_integer(segment->partition) });
    json_t *identified_partition =
        KL_JSON_OBJECT({ "topicId", json_string(kl_uuid_format(segment->topic_id).text) },
                       { "topicPartition", partition });
    json_t *id = KL_JSON_OBJECT({ "topicIdPartition", identified_partition },
                                { "id", json_string(kl_uuid_format(segment->id).text) });
    return KL_JSON_OBJECT(
        { "remoteLogSegmentId", id }, { "startOffset", json_integer(segment->start_offset) },
        { "endOffset", json_integer(segment->end_offset) },
        { "maxTimestampMs", json_integer(segment->max_timestamp) },
        { "brokerId", json_integer(segment->broker_id) },
        { "eventTimestampMs", json_integer(segment->event_timestamp_ms) },
        { "segmentLeaderEpochs", epochs },
        { "txnIdxEmpty", json_boolean(segment->is_txn_index_empty) }, { "klammIndexCrcs", crcs });
}

void kl_manifest_format(const struct kl_manifest *manifest, struct kl_buf *out)
{
    json_t *json = KL_JSON_OBJECT({ "version", json_string("1") },
                                  { "chunkIndex", kl_chunk_index_to_json(&manifest->chunks) },
                                  { "segmentIndexes", indexes_to_json(manifest) },
                                  { "compression", json_boolean(manifest->is_compressed) });
    if (manifest->is_encrypted) {
        json_object_set_new(json, "encryption", encryption_to_json(manifest));
    }
    json_object_set_new(json, "remoteLogSegmentMetadata", description_to_json(manifest));
    kl_json_write(out, json, JSON_COMPACT);
    json_decref(json);
}

/* The indexes follow each other without gaps, so a damaged position or size is noticed. */
static enum kl_status parse_indexes(json_t *json, struct kl_manifest *manifest,
                                    struct kl_error *error)
{
    int64_t end = 0;
    for (size_t i = 0; i < KL_REMOTE_INDEX_COUNT; i++) {
        json_t *location = json_object_get(json, index_names[i]);
        json_int_t position = end;
        json_int_t size = 0;
        const bool is_absent = i == KL_REMOTE_TXN_INDEX && json_is_null(location);
        if ((!is_absent &&
             json_unpack(location, "{s:I, s:I !}", "position", &position, "size", &size) != 0) ||
            position != end || size < 0 ||
            (manifest->is_encrypted && size > 0 && size <= KL_ENCRYPTION_OVERHEAD_BYTES)) {
            return kl_fail(error, KL_CORRUPT, "the %s index has a wrong position or size",
                           index_names[i]);
        }
        if (size > KL_MAX_REMOTE_INDEX_BYTES) {
            return kl_fail(error, KL_LIMIT, "the %s index is larger than %" PRId64 " bytes",
                           index_names[i], KL_MAX_REMOTE_INDEX_BYTES);
        }
        manifest->indexes[i] = (struct kl_index_location){ .position = position, .size = size };
        end += size;
    }
    return KL_OK;
}

static enum kl_status parse_encryption(json_t *json, struct kl_arena *arena,
                                       struct kl_manifest *manifest, struct kl_error *error)
{
    const char *key;
    const char *aad;
    if (json_unpack(json, "{s:s, s:s !}", "dataKey", &key, "aad", &aad) == 0) {
        struct kl_str wrapped = kl_str_from(key);
        struct kl_str id;
        if (kl_str_split(&wrapped, ':', &id) && id.size > 0 && wrapped.size > 0 &&
            kl_base64_decode(wrapped, arena, &manifest->wrapped_key) &&
            kl_base64_decode(kl_str_from(aad), arena, &manifest->aad)) {
            manifest->key_pair_id = kl_arena_str(arena, id);
            manifest->is_encrypted = true;
            return KL_OK;
        }
    }
    return kl_fail(error, KL_CORRUPT, "encryption has a wrong dataKey or aad");
}

static int compare_epochs(const void *left, const void *right)
{
    const struct kl_epoch_offset *a = left;
    const struct kl_epoch_offset *b = right;
    return (a->epoch > b->epoch) - (a->epoch < b->epoch);
}

static bool parse_epochs(json_t *json, struct kl_arena *arena, struct kl_remote_segment *segment)
{
    struct kl_epoch_offset *starts =
        KL_ARENA_ARRAY(arena, struct kl_epoch_offset, json_object_size(json));
    size_t count = 0;
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const json_t *offset = json_object_iter_value(at);
        int64_t epoch;
        if (!kl_str_to_i64(kl_str_from(json_object_iter_key(at)), &epoch) || epoch < 0 ||
            epoch > INT32_MAX || !json_is_integer(offset) || json_integer_value(offset) < 0) {
            return false;
        }
        starts[count++] = (struct kl_epoch_offset){ (int32_t)epoch, json_integer_value(offset) };
    }
    qsort(starts, count, sizeof(*starts), compare_epochs);
    for (size_t i = 1; i < count; i++) {
        if (starts[i].epoch == starts[i - 1].epoch || starts[i].offset < starts[i - 1].offset) {
            return false;
        }
    }
    segment->epochs.items = starts;
    segment->epochs.count = count;
    return json_is_object(json);
}

static bool parse_crcs(const json_t *json, struct kl_manifest *manifest)
{
    for (size_t i = 0; i < KL_REMOTE_INDEX_COUNT; i++) {
        const json_t *crc = json_array_get(json, i);
        manifest->indexes[i].crc = (uint32_t)json_integer_value(crc);
        /* An empty index is never fetched, so its CRC of 0 is checked here. */
        if (!json_is_integer(crc) || manifest->indexes[i].crc != json_integer_value(crc) ||
            (manifest->indexes[i].size == 0 && manifest->indexes[i].crc != 0)) {
            return false;
        }
    }
    manifest->has_index_crcs = true;
    return true;
}

static enum kl_status parse_description(json_t *json, struct kl_arena *arena,
                                        struct kl_manifest *manifest, struct kl_error *error)
{
    const char *topic_id;
    const char *topic;
    const char *id;
    json_int_t partition;
    json_int_t start;
    json_int_t end;
    json_int_t max_timestamp;
    json_int_t broker_id;
    json_int_t event_timestamp;
    json_t *epochs;
    json_t *crcs = NULL;
    json_error_t problem;
    if (json_unpack_ex(json, &problem, 0,
                       "{s:{s:{s:s, s:{s:s, s:I}}, s:s}, s:I, s:I, s:I, s:I, s:I, s:o, s?o}",
                       "remoteLogSegmentId", "topicIdPartition", "topicId", &topic_id,
                       "topicPartition", "topic", &topic, "partition", &partition, "id", &id,
                       "startOffset", &start, "endOffset", &end, "maxTimestampMs", &max_timestamp,
                       "brokerId", &broker_id, "eventTimestampMs", &event_timestamp,
                       "segmentLeaderEpochs", &epochs, "klammIndexCrcs", &crcs) != 0) {
        return kl_fail(error, KL_CORRUPT, "remoteLogSegmentMetadata: %s", problem.text);
    }
    struct kl_remote_segment *segment = &manifest->description;
    *segment = (struct kl_remote_segment){
        .topic = kl_arena_str(arena, kl_str_from(topic)),
        .partition = (int32_t)partition,
        .start_offset = start,
        .end_offset = end,
        .max_timestamp = max_timestamp,
        .size_bytes = (int32_t)manifest->chunks.segment_bytes,
        .broker_id = (int32_t)broker_id,
        .event_timestamp_ms = event_timestamp,
        .is_txn_index_empty = manifest->indexes[KL_REMOTE_TXN_INDEX].size == 0,
    };
    if (!kl_uuid_parse(kl_str_from(topic_id), &segment->topic_id) ||
        !kl_uuid_parse(kl_str_from(id), &segment->id) || partition < 0 || partition > INT32_MAX ||
        start < 0 || end < start || end == INT64_MAX || segment->broker_id != broker_id ||
        !parse_epochs(epochs, arena, segment) || (crcs && !parse_crcs(crcs, manifest))) {
        return kl_fail(error, KL_CORRUPT,
                       "remoteLogSegmentMetadata has a wrong id, offset, epoch or CRC");
    }
    manifest->has_description = true;
    return KL_OK;
}

/* Checks each chunk's stored size against its original size. That also bounds the memory that
 * loading a chunk takes. */
static enum kl_status check_chunk_sizes(const struct kl_manifest *manifest, struct kl_error *error)
{
    const struct kl_chunk_index *index = &manifest->chunks;
    const int64_t count = kl_chunk_count(index);
    if (kl_manifest_is_transformed(manifest) &&
        kl_chunk_size(index, 0) > KL_MAX_TRANSFORMED_CHUNK_BYTES) {
        return kl_fail(error, KL_LIMIT,
                       "its chunks have %" PRId64 " bytes, and a compressed or encrypted chunk may "
                       "have at most %" PRId64,
                       index->chunk_bytes, KL_MAX_TRANSFORMED_CHUNK_BYTES);
    }
    if (manifest->is_compressed != (index->stored_ends != NULL)) {
        return kl_fail(error, KL_CORRUPT, "the type of chunkIndex does not agree with compression");
    }
    const int64_t overhead = manifest->is_encrypted ? KL_ENCRYPTION_OVERHEAD_BYTES : 0;
    bool is_valid = manifest->is_compressed || count == 0 ||
                    (index->stored_chunk_bytes == index->chunk_bytes + overhead &&
                     index->stored_last_bytes == kl_chunk_size(index, count - 1) + overhead);
    for (int64_t chunk = 0; manifest->is_compressed && is_valid && chunk < count; chunk++) {
        const int64_t frame_bytes = kl_chunk_stored_position(index, chunk + 1) -
                                    kl_chunk_stored_position(index, chunk) - overhead;
        is_valid = frame_bytes > 0 &&
                   (size_t)frame_bytes <= ZSTD_compressBound((size_t)kl_chunk_size(index, chunk));
    }
    return is_valid ? KL_OK
                    : kl_fail(error, KL_CORRUPT,
                              "a chunk's transformed size does not agree with its original size");
}

static enum kl_status parse_json(json_t *json, struct kl_arena *arena, struct kl_manifest *manifest,
                                 struct kl_error *error)
{
    const char *version = json_string_value(json_object_get(json, "version"));
    if (version && strcmp(version, "1") != 0) {
        return kl_fail(error, KL_UNSUPPORTED, "it has version %s, and Klamm reads version 1",
                       version);
    }
    json_t *chunks;
    json_t *indexes;
    json_t *encryption = json_null();
    json_t *description = json_null();
    int is_compressed;
    json_error_t problem;
    if (json_unpack_ex(json, &problem, JSON_STRICT, "{s:s, s:o, s:o, s:b, s?o, s?o}", "version",
                       &version, "chunkIndex", &chunks, "segmentIndexes", &indexes, "compression",
                       &is_compressed, "encryption", &encryption, "remoteLogSegmentMetadata",
                       &description) != 0) {
        return kl_fail(error, KL_CORRUPT, "%s", problem.text);
    }
    manifest->is_compressed = is_compressed;
    KL_TRY(kl_chunk_index_from_json(chunks, arena, &manifest->chunks, error));
    if (!json_is_null(encryption)) {
        KL_TRY(parse_encryption(encryption, arena, manifest, error));
    }
    KL_TRY(check_chunk_sizes(manifest, error));
    KL_TRY(parse_indexes(indexes, manifest, error));
    return json_is_null(description) ? KL_OK
                                     : parse_description(description, arena, manifest, error);
}

enum kl_status kl_manifest_parse(struct kl_bytes text, struct kl_arena *arena,
                                 struct kl_manifest *manifest, struct kl_error *error)
{
    *manifest = (struct kl_manifest){ 0 };
    json_error_t problem;
    json_t *json = json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, &problem);
    if (!json) {
        return kl_fail(error, KL_CORRUPT, "not JSON: %s", problem.text);
    }
    const enum kl_status status = parse_json(json, arena, manifest, error);
    json_decref(json);
    return status;
}
