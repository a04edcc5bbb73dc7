/* Collects the chunks of a metadata snapshot, and parses the complete snapshot. */
#include "metadata/snapshot_download.h"

#include <inttypes.h>

void kl_snapshot_download_reset(struct kl_snapshot_download *download)
{
    kl_loader_free(download->loader);
    kl_buf_fini(&download->contents);
    *download = (struct kl_snapshot_download){ 0 };
}

void kl_snapshot_download_fill_request(const struct kl_snapshot_download *download,
                                       int32_t leader_epoch,
                                       struct kl_fetch_snapshot_request *request,
                                       struct kl_arena *arena)
{
    struct kl_fetch_snapshot_request_topic *topic =
        kl_fetch_snapshot_request_topic_push(arena, &request->topics);
    topic->name = KL_METADATA_TOPIC;
    struct kl_fetch_snapshot_request_partition *partition =
        kl_fetch_snapshot_request_partition_push(arena, &topic->partitions);
    partition->current_leader_epoch = leader_epoch;
    partition->snapshot_id.end_offset = download->id.offset;
    partition->snapshot_id.epoch = download->id.epoch;
    partition->position = (int64_t)download->contents.size;
}

bool kl_snapshot_download_append(struct kl_snapshot_download *download,
                                 const struct kl_fetch_snapshot_response *response, int16_t *code)
{
    *code = response->error_code;
    if (response->topics.count != 1 || response->topics.items[0].partitions.count != 1) {
        return false;
    }
    const struct kl_fetch_snapshot_response_partition *chunk =
        response->topics.items[0].partitions.items;
    const struct kl_bytes bytes = chunk->unaligned_records.bytes;
    *code = chunk->error_code;
    if (*code != KL_WIRE_NONE || chunk->position != (int64_t)download->contents.size ||
        bytes.size == 0) {
        return false;
    }
    kl_buf_append(&download->contents, bytes.data, bytes.size);
    download->is_complete = (int64_t)download->contents.size >= chunk->size;
    return true;
}

void kl_snapshot_download_load(struct kl_snapshot_download *download)
{
    download->status = kl_loader_from_snapshot(kl_buf_bytes(&download->contents), download->id,
                                               &download->loader, &download->error);
    if (download->status != KL_OK) {
        kl_error_prefix(&download->error, "the controller's snapshot at offset %" PRId64,
                        download->id.offset);
    }
}
