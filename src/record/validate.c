/* Validates a produced batch's framing, header and records, and rewrites the batch if its codec or
 * its record offsets must change. */
#include "klamm/record/validate.h"

#include "klamm/base/endian.h"
#include "klamm/record/builder.h"
#include "klamm/record/reader.h"
#include "layout.h"

/* Limits the decompressed size of a batch that is rewritten, because rewriting holds a whole record
 * in memory. */
#define MAX_REWRITTEN_BYTES (64 * KL_MIB)

/* Compressing one byte takes about as long as decompressing this many bytes. */
#define REWRITE_COST 8

struct validation {
    const struct kl_batch_policy *policy;
    int64_t wall_ms;
    struct kl_bytes batch;
    struct kl_validated_batch *result;

    /* These are filled in by check_records. */
    int64_t max_timestamp;
    bool has_irregular_offsets;
    bool needs_recompression;
    size_t expanded_bytes;
};

static enum kl_wire_error refuse(struct validation *validation, enum kl_wire_error error,
                                 const char *fault)
{
    validation->result->fault = fault;
    return error;
}

static enum kl_wire_error refuse_as_invalid(struct validation *validation, const char *fault)
{
    return refuse(validation, KL_WIRE_INVALID_RECORD, fault);
}

static enum kl_wire_error refuse_as_unreadable(struct validation *validation,
                                               const struct kl_batch_reader *reader)
{
    const bool is_too_large = reader->status == KL_LIMIT;
    return refuse(validation, is_too_large ? KL_WIRE_MESSAGE_TOO_LARGE : KL_WIRE_INVALID_RECORD,
                  reader->fault);
}

/* The checks are in Kafka's order. That matters because clients retry only CORRUPT_MESSAGE. */
static enum kl_wire_error check_framing(struct validation *validation)
{
    const struct kl_bytes batch = validation->batch;
    if (batch.size <= AT_MAGIC) {
        return refuse_as_invalid(validation, "there is no whole batch");
    }
    const int64_t size = (int64_t)kl_load_i32(batch.data + AT_LENGTH) + AT_LEADER_EPOCH;
    const uint8_t magic = batch.data[AT_MAGIC];
    if (magic < BATCH_MAGIC) {
        return refuse_as_invalid(validation, "the batch is not in message format 2");
    }
    if (magic > BATCH_MAGIC || size < KL_BATCH_HEADER_BYTES) {
        return refuse(validation, KL_WIRE_CORRUPT_MESSAGE, "the batch's length or magic is wrong");
    }
    if ((size_t)size != batch.size) {
        return refuse_as_invalid(validation, "a partition takes exactly one whole batch");
    }
    if ((batch.data[AT_ATTRIBUTES + 1] & ATTRIBUTE_COMPRESSION) == KL_COMPRESSION_ZSTD &&
        !validation->policy->allows_zstd) {
        return refuse(validation, KL_WIRE_UNSUPPORTED_COMPRESSION_TYPE,
                      "zstd needs version 7 of Produce");
    }
    if (kl_load_i64(batch.data + AT_BASE_OFFSET) != 0) {
        return refuse_as_invalid(validation, "the batch's base offset is not 0");
    }
    if (batch.size > validation->policy->max_batch_bytes) {
        return refuse(validation, KL_WIRE_MESSAGE_TOO_LARGE,
                      "the batch is larger than max.message.bytes");
    }
    if (!kl_batch_crc_matches(batch)) {
        return refuse(validation, KL_WIRE_CORRUPT_MESSAGE, "the batch's CRC is wrong");
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error check_header(struct validation *validation)
{
    struct kl_batch_header *header = &validation->result->header;
    if (kl_batch_header_parse(validation->batch, header, NULL) != KL_OK ||
        header->record_count - 1 != header->last_offset_delta) {
        return refuse_as_invalid(validation, "the batch's codec, record count or last offset "
                                             "delta is impossible");
    }
    if (header->is_control || header->has_delete_horizon) {
        return refuse_as_invalid(validation, "only a broker may write control batches and delete "
                                             "horizons");
    }
    if (header->producer_id >= 0 && (header->base_sequence < 0 || header->producer_epoch < 0)) {
        return refuse_as_invalid(validation,
                                 "the batch has a producer id but no epoch or sequence");
    }
    if (header->producer_id < 0 && header->is_transactional) {
        return refuse_as_invalid(validation, "a transactional batch has no producer id");
    }
    if (header->has_log_append_time) {
        return refuse(validation, KL_WIRE_INVALID_TIMESTAMP,
                      "only a broker may mark a batch with LogAppendTime");
    }
    return KL_WIRE_NONE;
}

static bool is_timestamp_allowed(const struct validation *validation, int64_t timestamp)
{
    const struct kl_batch_policy *policy = validation->policy;
    if (policy->uses_log_append_time || timestamp == KL_NO_TIMESTAMP) {
        return true;
    }
    return timestamp <= validation->wall_ms
               ? timestamp >= validation->wall_ms - policy->timestamp_before_max_ms
               : timestamp - validation->wall_ms <= policy->timestamp_after_max_ms;
}

static enum kl_wire_error check_record(struct validation *validation,
                                       const struct kl_record *record)
{
    if (validation->policy->requires_keys && !record->key.data) {
        return refuse_as_invalid(validation, "a compacted topic takes no record without a key");
    }
    if (record->size_bytes > validation->policy->max_compressed_record_bytes &&
        validation->result->header.compression != KL_COMPRESSION_NONE) {
        return refuse_as_invalid(validation,
                                 "a record is larger than max.decompressed.message.bytes");
    }
    if (!is_timestamp_allowed(validation, record->timestamp)) {
        return refuse(validation, KL_WIRE_INVALID_TIMESTAMP,
                      "a record's timestamp is outside message.timestamp.before.max.ms or "
                      "message.timestamp.after.max.ms");
    }
    return KL_WIRE_NONE;
}

static void deduct(size_t *budget, size_t amount)
{
    if (budget) {
        *budget -= KL_MIN(*budget, amount);
    }
}

/* Charges the batch to the request's decompression_budget_bytes. A rewritten batch stays in memory,
 * so all of its growth is charged. */
static void charge_decompression_budget(const struct validation *validation)
{
    const size_t size = validation->batch.size;
    const size_t expanded = KL_MAX(validation->expanded_bytes, size * KL_ORDINARY_RATIO);
    const size_t rewritten = KL_MAX(validation->result->rewritten.size, size);
    deduct(validation->policy->decompression_budget_bytes,
           KL_MAX(expanded - (size * KL_ORDINARY_RATIO), rewritten - size));
}

static enum kl_wire_error postpone(struct validation *validation)
{
    validation->result->is_postponed = true;
    return refuse(validation, KL_WIRE_REQUEST_TIMED_OUT, "the batch takes long to check");
}

static size_t expanded_limit(const struct kl_batch_policy *policy)
{
    return policy->max_expanded_bytes > 0 ? policy->max_expanded_bytes : KL_MAX_EXPANDED_BYTES;
}

static enum kl_wire_error check_records(struct validation *validation)
{
    const struct kl_batch_policy *policy = validation->policy;
    if (policy->decompression_budget_bytes && *policy->decompression_budget_bytes == 0 &&
        validation->result->header.compression != KL_COMPRESSION_NONE) {
        return refuse(
            validation, KL_WIRE_REQUEST_TIMED_OUT,
            "the request's other batches expanded too far to check this one; send it again");
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, validation->batch, &validation->result->header, KL_READ_OUTLINE);
    const size_t allowance = policy->work_allowance ? *policy->work_allowance : SIZE_MAX;
    reader.max_expanded_bytes = KL_MIN(expanded_limit(policy), allowance);
    reader.max_window_bytes = policy->max_window_bytes;
    kl_batch_reader_check_portability(&reader);

    enum kl_wire_error error = KL_WIRE_NONE;
    const char *fault = NULL;
    struct kl_record record;
    for (int32_t index = 0; kl_batch_reader_next(&reader, &record); index++) {
        const enum kl_wire_error record_error = check_record(validation, &record);
        if (KL_UNLIKELY(record_error != KL_WIRE_NONE)) {
            if (policy->on_faulty_record) {
                policy->on_faulty_record(policy->arg, index, validation->result->fault);
            }
            /* As in Kafka, INVALID_TIMESTAMP on any record takes precedence over the other record
             * errors. */
            if (error != KL_WIRE_INVALID_TIMESTAMP) {
                error = record_error;
                fault = validation->result->fault;
            }
            validation->result->fault = fault;
        }
        validation->max_timestamp = KL_MAX(validation->max_timestamp, record.timestamp);
        validation->has_irregular_offsets |= record.offset != index;
    }
    if (reader.status == KL_LIMIT && allowance < expanded_limit(policy)) {
        error = postpone(validation);
    } else if (reader.status != KL_OK) {
        error = refuse_as_unreadable(validation, &reader);
    }
    validation->expanded_bytes = reader.position_of_end;
    validation->needs_recompression = kl_batch_reader_needs_recompression(&reader);
    if (validation->result->header.compression != KL_COMPRESSION_NONE) {
        deduct(policy->work_allowance, validation->expanded_bytes);
    }
    kl_batch_reader_fini(&reader);
    return error;
}

/* Re-encodes the records under the header wanted, with consecutive offsets from 0. */
static enum kl_wire_error rewrite(struct validation *validation,
                                  const struct kl_batch_header *wanted)
{
    const struct kl_batch_policy *policy = validation->policy;
    struct kl_validated_batch *result = validation->result;
    const size_t work = validation->expanded_bytes * REWRITE_COST;
    if (policy->work_allowance && *policy->work_allowance < work) {
        return postpone(validation);
    }
    deduct(policy->work_allowance, work);
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, validation->batch, &result->header, KL_READ_CONTENTS);
    reader.max_expanded_bytes = KL_MAX(MAX_REWRITTEN_BYTES, policy->max_batch_bytes);
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, &result->rewritten, wanted,
                          policy->forces_compression ? policy->compression_level
                                                     : KL_DEFAULT_LEVEL);

    struct kl_record record;
    while (result->rewritten.size <= policy->max_batch_bytes &&
           kl_batch_reader_next(&reader, &record)) {
        record.offset = builder.header.record_count;
        if (wanted->has_log_append_time) {
            record.timestamp = wanted->max_timestamp;
        }
        kl_batch_builder_add(&builder, &record);
    }
    kl_batch_builder_finish(&builder);
    kl_batch_reader_fini(&reader);

    if (reader.status != KL_OK) {
        return refuse_as_unreadable(validation, &reader);
    }
    if (result->rewritten.size > policy->max_batch_bytes) {
        return refuse(
            validation, KL_WIRE_MESSAGE_TOO_LARGE,
            validation->needs_recompression
                ? "compressed so that every consumer can read it, the batch is larger than "
                  "max.message.bytes"
                : "in the topic's compression.type, the batch is larger than max.message.bytes");
    }
    result->data = result->rewritten.data;
    result->header = builder.header;
    return KL_WIRE_NONE;
}

/* Converts a valid batch to its stored form: corrects the header in place, or rewrites the whole
 * batch if necessary. */
static enum kl_wire_error convert_for_storage(struct validation *validation)
{
    const struct kl_batch_policy *policy = validation->policy;
    struct kl_validated_batch *result = validation->result;
    struct kl_batch_header wanted = result->header;
    wanted.has_log_append_time = policy->uses_log_append_time;
    wanted.max_timestamp =
        policy->uses_log_append_time ? validation->wall_ms : validation->max_timestamp;
    wanted.compression = policy->forces_compression ? policy->compression : wanted.compression;
    if (wanted.compression != result->header.compression || validation->has_irregular_offsets ||
        validation->needs_recompression) {
        return rewrite(validation, &wanted);
    }
    if (wanted.has_log_append_time || wanted.max_timestamp != result->header.max_timestamp) {
        result->header = wanted;
        kl_batch_seal(result->data, &wanted);
    }
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_batch_validate(uint8_t *data, size_t size,
                                     const struct kl_batch_policy *policy, int64_t wall_ms,
                                     struct kl_validated_batch *result)
{
    *result = (struct kl_validated_batch){ .data = data };
    struct validation validation = {
        .policy = policy,
        .wall_ms = wall_ms,
        .batch = { data, size },
        .result = result,
        .max_timestamp = KL_NO_TIMESTAMP,
    };
    enum kl_wire_error error = check_framing(&validation);
    if (error == KL_WIRE_NONE) {
        error = check_header(&validation);
    }
    if (error == KL_WIRE_NONE) {
        error = check_records(&validation);
    }
    if (error == KL_WIRE_NONE) {
        error = convert_for_storage(&validation);
    }
    if (!result->is_postponed) {
        charge_decompression_budget(&validation);
    }
    return error;
}
