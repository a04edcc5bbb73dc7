/* Loads a shard's state by reading its partition's log and replaying the records. */
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "shard_internal.h"

/* Replay runs on a loop that also serves clients, so each read is limited to about a millisecond of
 * work. */
#define READ_BYTES (128 * KL_KIB)

#define RETRY_DELAY_MS 1000

KL_METRIC(replayed_bytes, "klamm_coordinator_replayed_bytes_total", KL_COUNTER,
          .help = "Bytes of the internal topics that coordinators have read back.");

struct read {
    struct kl_shard *shard;
    uint64_t generation;
    int64_t end_offset;
};

static enum kl_status replay_marker(struct kl_shard *shard, struct kl_bytes batch,
                                    const struct kl_batch_header *header, struct kl_error *error)
{
    struct kl_marker marker;
    const enum kl_status status = kl_marker_parse(batch, header, &marker);
    if (status == KL_NOT_FOUND) {
        return KL_OK;
    }
    if (status != KL_OK) {
        return kl_fail(error, status, "a transaction marker is malformed");
    }
    if (shard->kind->machine->replay_marker) {
        shard->kind->machine->replay_marker(kl_shard_state(shard), marker.producer_id,
                                            marker.is_commit);
    }
    return KL_OK;
}

static enum kl_status replay_records(struct kl_shard *shard, struct kl_bytes batch,
                                     const struct kl_batch_header *header, struct kl_error *error)
{
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    enum kl_status status = KL_OK;
    struct kl_record record;
    while (status == KL_OK && kl_batch_reader_next(&reader, &record)) {
        const struct kl_coordinator_record replayed = {
            .key = record.key,
            .value = record.value,
            .producer_id = header->is_transactional ? header->producer_id : -1,
            .offset = record.offset,
        };
        if (record.offset >= shard->next_offset) {
            status = shard->kind->machine->replay(kl_shard_state(shard), &replayed, error);
        }
    }
    if (status == KL_OK && reader.status != KL_OK) {
        status = kl_fail(error, reader.status, "%s", reader.fault);
    }
    kl_batch_reader_fini(&reader);
    return status;
}

static enum kl_status replay_batches(struct kl_shard *shard, struct kl_bytes rest,
                                     struct kl_error *error)
{
    while (rest.size > 0) {
        struct kl_bytes batch;
        struct kl_batch_header header;
        enum kl_status status = kl_batch_next(&rest, &batch, &header, error);
        if (status == KL_AGAIN || (status == KL_OK && !kl_batch_crc_matches(batch))) {
            status = kl_fail(error, KL_CORRUPT, "a batch is cut short or fails its checksum");
        }
        if (status == KL_OK && kl_batch_last_offset(&header) >= shard->next_offset) {
            status = header.is_control ? replay_marker(shard, batch, &header, error)
                                       : replay_records(shard, batch, &header, error);
        }
        if (status != KL_OK) {
            kl_error_prefix(error, "from offset %lld", (long long)shard->next_offset);
            return status;
        }
        shard->next_offset = KL_MAX(shard->next_offset, kl_batch_last_offset(&header) + 1);
    }
    return KL_OK;
}

static void replay_read_result(struct kl_shard *shard, const struct kl_partition_batches *result,
                               int64_t end_offset)
{
    if (result->error != KL_WIRE_NONE) {
        if (result->error == KL_WIRE_KAFKA_STORAGE_ERROR) {
            KL_SHARD_LOG(shard, WARN, "cannot read from offset %lld: %s",
                         (long long)shard->next_offset, kl_wire_error_name(result->error));
        }
        kl_timer_start(&shard->work_timer, RETRY_DELAY_MS);
        return;
    }
    struct kl_error error;
    if (replay_batches(shard, result->batches, &error) != KL_OK) {
        kl_shard_fail(shard, &error);
        return;
    }
    kl_metric_add(&replayed_bytes, (int64_t)result->batches.size);
    if (result->batches.size == 0) {
        shard->next_offset = end_offset; /* Compaction has removed every record up to end_offset. */
    }
    if (shard->phase == KL_SHARD_LOADING || shard->next_offset < end_offset) {
        kl_shard_load(shard);
    } else if (shard->next_offset < shard->partition_state.high_watermark &&
               !kl_timer_is_active(&shard->work_timer)) {
        kl_timer_start(&shard->work_timer, 0);
    }
}

static void on_read(void *arg, const struct kl_partition_batches *result)
{
    struct read *read = arg;
    struct kl_shard *shard = read->shard;
    shard->is_reading = false;
    if (read->generation == shard->generation) {
        replay_read_result(shard, result, read->end_offset);
    } else {
        kl_shard_advance(shard);
    }
    free(read);
    kl_shard_release(shard);
}

static void read_up_to(struct kl_shard *shard, int64_t end_offset)
{
    struct read *read = KL_NEW(struct read);
    *read = (struct read){
        .shard = shard,
        .generation = shard->generation,
        .end_offset = end_offset,
    };
    shard->is_reading = true;
    shard->refs++;
    kl_partition_read(shard->partition, shard->next_offset, end_offset, READ_BYTES, on_read, read);
}

/* Whether the metadata image has reached the shard's leader epoch. Such an image includes every
 * topic that earlier leaders knew of. A partition becomes leader just before that image is
 * published, so the shard may have to wait for it. */
static bool has_current_leader_epoch(const struct kl_shard *shard, const struct kl_image *image)
{
    const struct kl_topic_image *topic =
        kl_image_topic_by_id(image, kl_partition_topic_id(shard->partition));
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, shard->index) : NULL;
    return partition && partition->leader_epoch >= shard->partition_state.leader_epoch;
}

void kl_shard_load(struct kl_shard *shard)
{
    /* A write that was sent before a reset may still change the log end offset, so wait for it. */
    if (shard->is_reading || shard->writes_in_flight > 0) {
        return;
    }
    const struct kl_partition_state now = kl_partition_state(shard->partition);
    const bool is_readable = now.role == KL_ROLE_LEADER || now.role == KL_ROLE_FOLLOWER;
    if (!is_readable || now.role != shard->partition_state.role ||
        now.leader_epoch != shard->partition_state.leader_epoch) {
        return; /* The next partition event calls this function again. */
    }
    if (shard->next_offset < now.log_start_offset) {
        if (shard->state) {
            /* The records below the log start offset may have included tombstones, so start
             * over. */
            kl_shard_reset(shard, KL_WIRE_NOT_COORDINATOR);
        }
        shard->next_offset = now.log_start_offset;
    }
    const int64_t end_offset =
        now.role == KL_ROLE_LEADER ? now.log_end_offset : shard->partition_state.high_watermark;
    if (shard->next_offset < end_offset) {
        read_up_to(shard, end_offset);
        return;
    }
    const struct kl_image *image = kl_rcu_read(shard->per_loop->coordinator->images);
    if (now.role == KL_ROLE_LEADER && now.high_watermark >= shard->next_offset &&
        has_current_leader_epoch(shard, image)) {
        kl_shard_activate(shard, image);
    }
}
