/* Batches a shard's records, appends them to the partition, and completes operations when their
 * records commit. Events in the same loop iteration share a batch, and any number of batches may be
 * waiting to commit. */
#include "klamm/config/config.h"
#include "klamm/metrics/metrics.h"
#include "shard_internal.h"

/* The largest size of a record's length fields, deltas and header count. */
#define RECORD_OVERHEAD_BYTES 32

/* A batch is flushed once it reaches this size, so that the next event has nearly a whole batch
 * available and its records are rarely split. */
#define SHARED_BATCH_BYTES (16 * KL_KIB)

#define DEFAULT_TIMEOUT_MS 30000

KL_METRIC(failed_writes, "klamm_coordinator_failed_writes_total", KL_COUNTER,
          .help = "Writes to the internal topics that failed, each making a shard load again.");

struct write {
    struct kl_shard *shard;
    uint64_t generation;
};

size_t kl_shard_max_record_bytes(int32_t max_batch_bytes)
{
    const int32_t overhead_bytes = KL_BATCH_HEADER_BYTES + RECORD_OVERHEAD_BYTES;
    return max_batch_bytes > overhead_bytes ? (size_t)(max_batch_bytes - overhead_bytes) : 0;
}

static void release_committed(struct kl_shard *shard)
{
    KL_LIST_EACH(link, &shard->committing) {
        struct kl_coordinator_op *op = KL_CONTAINER_OF(link, struct kl_coordinator_op, link);
        if (op->end_offset > shard->committed_offset) {
            break;
        }
        kl_op_complete(op, KL_WIRE_NONE);
    }
}

static void on_write_failed(struct kl_shard *shard, enum kl_wire_error error)
{
    const bool has_moved =
        error == KL_WIRE_NOT_LEADER_OR_FOLLOWER || error == KL_WIRE_KAFKA_STORAGE_ERROR;
    if (error != KL_WIRE_NOT_LEADER_OR_FOLLOWER) {
        KL_SHARD_LOG(shard, WARN, "loading again, since a write failed with %s",
                     kl_wire_error_name(error));
    }
    kl_metric_add(&failed_writes, 1);
    kl_shard_reset(shard, has_moved ? KL_WIRE_NOT_COORDINATOR : KL_WIRE_COORDINATOR_NOT_AVAILABLE);
}

/* An operation that checks the log's producer state waits until the shard's earlier batches are in
 * the log. It need not wait for them to commit. */
static void on_appended(void *arg)
{
    const struct write *write = arg;
    if (write->generation == write->shard->generation) {
        kl_shard_retry_waiting(write->shard);
    }
}

static void on_written(void *arg, const struct kl_write_result *result)
{
    struct write *write = arg;
    struct kl_shard *shard = write->shard;
    shard->writes_in_flight--;
    if (write->generation != shard->generation) {
        kl_shard_advance(shard);
    } else if (result->error != KL_WIRE_NONE) {
        on_write_failed(shard, result->error);
    } else {
        /* A later write may have completed first. */
        shard->committed_offset = KL_MAX(shard->committed_offset, result->end_offset);
        release_committed(shard);
        kl_shard_retry_waiting(shard);
    }
    free(write);
    kl_shard_release(shard);
}

int64_t kl_shard_write_timeout_ms(const struct kl_shard *shard)
{
    const enum kl_setting timeout = shard->kind->write_timeout;
    const struct kl_config *config = kl_rcu_read(shard->per_loop->coordinator->host.configs);
    return timeout == KL_SET_NONE ? DEFAULT_TIMEOUT_MS : kl_config_long(config, timeout);
}

static void send_batch(struct kl_shard *shard, int32_t record_count, int8_t transaction_version)
{
    const struct kl_partition_write request = {
        .batch = kl_buf_bytes(&shard->batch),
        .leader_epoch = shard->partition_state.leader_epoch,
        .expected_offset = shard->next_offset - record_count,
        .transaction_version = transaction_version,
        .timeout_ms = kl_shard_write_timeout_ms(shard),
        .on_appended = on_appended,
    };
    struct write *write = KL_NEW(struct write);
    *write = (struct write){ .shard = shard, .generation = shard->generation };
    shard->refs++;
    shard->writes_in_flight++;
    shard->sent_offset = shard->next_offset;
    kl_partition_write(shard->partition, &request, on_written, write);
    kl_buf_fini(&shard->batch);
}

/* Compresses the finished batch. Its size was limited without compression, so it stays as it is if
 * the codec would make it too large. */
static void compress_batch(struct kl_shard *shard)
{
    const struct kl_config *config = kl_rcu_read(shard->per_loop->coordinator->host.configs);
    const enum kl_setting codec = shard->kind->compression;
    if (codec == KL_SET_NONE || kl_config_int(config, codec) == KL_COMPRESSION_NONE) {
        return;
    }
    struct kl_batch_header header = shard->builder.header;
    header.compression = (enum kl_compression)kl_config_int(config, codec);
    struct kl_buf compressed = { 0 };
    struct kl_batch_builder builder;
    struct kl_batch_reader reader;
    kl_batch_builder_init(&builder, &compressed, &header, KL_DEFAULT_LEVEL);
    kl_batch_reader_init(&reader, kl_buf_bytes(&shard->batch), &shard->builder.header,
                         KL_READ_CONTENTS);
    for (struct kl_record record; kl_batch_reader_next(&reader, &record);) {
        kl_batch_builder_add(&builder, &record);
    }
    kl_batch_reader_fini(&reader);
    kl_batch_builder_finish(&builder);

    if (compressed.size <= KL_MAX(shard->batch.size, shard->context.max_record_bytes)) {
        kl_buf_fini(&shard->batch);
        shard->batch = compressed;
    } else {
        kl_buf_fini(&compressed);
    }
}

static void flush(struct kl_shard *shard)
{
    if (shard->batch.size > 0) {
        kl_batch_builder_finish(&shard->builder);
        compress_batch(shard);
        send_batch(shard, shard->builder.header.record_count, 0);
    }
}

void kl_shard_discard_batch(struct kl_shard *shard)
{
    if (shard->batch.size > 0) {
        kl_batch_builder_finish(&shard->builder);
        kl_buf_fini(&shard->batch);
    }
}

static void start_batch(struct kl_shard *shard, struct kl_producer_id_and_epoch producer)
{
    struct kl_batch_header header = kl_batch_header_empty();
    if (producer.id >= 0) {
        header.is_transactional = true;
        header.producer_id = producer.id;
        header.producer_epoch = producer.epoch;
        header.base_sequence = 0;
    }
    kl_batch_builder_init(&shard->builder, &shard->batch, &header, KL_DEFAULT_LEVEL);
}

void kl_shard_write_record(struct kl_shard *shard, struct kl_producer_id_and_epoch producer,
                           struct kl_bytes key, struct kl_bytes value)
{
    const struct kl_batch_header *header = &shard->builder.header;
    if (header->producer_id != producer.id || header->producer_epoch != producer.epoch ||
        shard->batch.size + key.size + value.size >
            shard->context.max_record_bytes + KL_BATCH_HEADER_BYTES) {
        flush(shard);
    }
    if (shard->batch.size == 0) {
        start_batch(shard, producer);
    }
    kl_batch_builder_append(&shard->builder, shard->context.wall_ms, key, value);
    shard->next_offset++;
}

void kl_shard_write_marker(struct kl_shard *shard, const struct kl_marker *marker,
                           int8_t transaction_version)
{
    flush(shard);
    kl_marker_write(&shard->batch, marker, shard->context.wall_ms);
    shard->next_offset++;
    send_batch(shard, 1, transaction_version);
}

static void on_flush_due(struct kl_task *task)
{
    struct kl_shard *shard = KL_CONTAINER_OF(task, struct kl_shard, flush_task);
    shard->is_flush_posted = false;
    flush(shard);
    kl_shard_release(shard);
}

void kl_shard_end_event(struct kl_shard *shard)
{
    for (struct kl_list *link; (link = kl_list_pop_front(&shard->answered)) != NULL;) {
        KL_CONTAINER_OF(link, struct kl_coordinator_op, link)->end_offset = shard->next_offset;
        kl_list_push_back(&shard->committing, link);
    }
    release_committed(shard);

    /* Flush transactional records immediately, because the next operation that checks the log's
     * producer state waits only for the batches that have been sent. */
    if (shard->batch.size >= SHARED_BATCH_BYTES || shard->builder.header.is_transactional) {
        flush(shard);
    }
    if (shard->batch.size > 0 && !shard->is_flush_posted) {
        shard->is_flush_posted = true;
        shard->refs++;
        shard->flush_task.run = on_flush_due;
        kl_loop_post(shard->per_loop->loop, &shard->flush_task);
    }
}
