/* Keeps a segment's in-memory state, and encodes and decodes its index entries. */
#include "segment/segment.h"

#include "klamm/base/endian.h"
#include "klamm/base/random.h"

#define MAX_RECENT_BATCHES 256

const struct kl_file_format kl_file_formats[KL_FILE_TYPE_COUNT] = {
    [KL_OFFSET_INDEX] = { ".index", 8 },
    [KL_TIME_INDEX] = { ".timeindex", 12 },
    [KL_TXN_INDEX] = { ".txnindex", 34 },
    [KL_SEGMENT_LOG] = { ".log", 1 },
};

struct kl_segment *kl_segment_new(int64_t base_offset)
{
    struct kl_segment *segment = KL_NEW(struct kl_segment);
    segment->base_offset = base_offset;
    segment->max_timestamp = KL_NO_TIMESTAMP;
    segment->first_timestamp = KL_NO_TIMESTAMP;
    segment->indexed_timestamp = KL_NO_TIMESTAMP;
    segment->last_aborted_offset = -1;
    segment->jitter_seed = kl_random_u64();
    return segment;
}

void kl_segment_close_files(struct kl_segment *segment)
{
    for (size_t type = 0; type < KL_FILE_TYPE_COUNT; type++) {
        kl_file_cache_clear(&segment->handles[type]);
    }
    KL_EACH(handle, segment->truncated_handles) {
        kl_cached_file_release(*handle);
    }
    KL_VEC_FINI(&segment->truncated_handles);
}

void kl_segment_free(struct kl_segment *segment)
{
    kl_segment_close_files(segment);
    for (size_t type = 0; type < KL_INDEX_COUNT; type++) {
        kl_buf_fini(&segment->indexes[type].tail);
    }
    KL_VEC_FINI(&segment->recent);
    kl_buf_fini(&segment->unwritten_snapshot);
    free(segment);
}

void kl_segment_truncate_pins(struct kl_segment *segment, int64_t size)
{
    /* A pin's intact_size never increases, so later appends need a new handle with a new pin. */
    if (segment->handles[KL_SEGMENT_LOG]) {
        KL_VEC_PUSH(&segment->truncated_handles,
                    kl_cached_file_retain(segment->handles[KL_SEGMENT_LOG]));
        kl_file_cache_clear(&segment->handles[KL_SEGMENT_LOG]);
    }
    size_t kept = 0;
    KL_EACH(item, segment->truncated_handles) {
        struct kl_cached_file *handle = *item;
        if (size < atomic_load(&handle->pin.intact_size)) {
            atomic_store(&handle->pin.intact_size, size);
        }
        if (kl_cached_file_is_shared(handle)) {
            segment->truncated_handles.items[kept++] = handle;
        } else {
            kl_cached_file_release(handle);
        }
    }
    segment->truncated_handles.count = kept;
}

struct kl_path kl_segment_path(const char *dir, int64_t base_offset, enum kl_file_type type,
                               const char *stage)
{
    return kl_path_of(
        "%s%s", kl_path_at_offset(dir, base_offset, kl_file_formats[type].suffix).text, stage);
}

int64_t kl_segment_entry_count(const struct kl_segment *segment, enum kl_file_type type)
{
    const struct kl_index *index = &segment->indexes[type];
    return index->stored + (int64_t)(index->tail.size / kl_file_formats[type].entry_bytes);
}

/* Adds the base offset with unsigned arithmetic, because a corrupt entry must not cause signed
 * overflow. */
static int64_t absolute(const struct kl_segment *segment, const uint8_t *relative)
{
    return (int64_t)((uint64_t)segment->base_offset + (uint64_t)(int64_t)kl_load_i32(relative));
}

struct kl_index_entry kl_segment_decode(const struct kl_segment *segment, enum kl_file_type type,
                                        const uint8_t *entry)
{
    if (type == KL_OFFSET_INDEX) {
        return (struct kl_index_entry){ .offset = absolute(segment, entry),
                                        .position = kl_load_i32(entry + 4) };
    }
    if (type == KL_TIME_INDEX) {
        return (struct kl_index_entry){ .timestamp = kl_load_i64(entry),
                                        .offset = absolute(segment, entry + 8) };
    }
    return (struct kl_index_entry){
        .producer_id = kl_load_i64(entry + 2),
        .first_offset = kl_load_i64(entry + 10),
        .offset = kl_load_i64(entry + 18),
        .last_stable = kl_load_i64(entry + 26),
    };
}

static uint8_t *add_entry(struct kl_segment *segment, enum kl_file_type type)
{
    return kl_buf_extend(&segment->indexes[type].tail, kl_file_formats[type].entry_bytes);
}

void kl_segment_index_max_timestamp(struct kl_segment *segment)
{
    if (segment->max_timestamp > segment->indexed_timestamp) {
        uint8_t *entry = add_entry(segment, KL_TIME_INDEX);
        kl_store_i64(entry, segment->max_timestamp);
        kl_store_i32(entry + 8, (int32_t)(segment->offset_of_max_timestamp - segment->base_offset));
        segment->indexed_timestamp = segment->max_timestamp;
    }
}

void kl_segment_add_batch(struct kl_segment *segment, const struct kl_stored_batch *parsed,
                          int32_t index_interval_bytes)
{
    const int64_t position = segment->size;
    const int64_t last_offset = kl_stored_batch_last_offset(parsed);
    if (position == 0) {
        segment->first_timestamp = parsed->header.max_timestamp;
    }
    if (parsed->header.max_timestamp > segment->max_timestamp) {
        segment->max_timestamp = parsed->header.max_timestamp;
        segment->offset_of_max_timestamp = last_offset;
    }
    /* After kl_segment_rewind, the segment's largest timestamp may belong to a later batch. Add no
     * offset index entry until that batch, because each one needs a time index entry with the
     * largest timestamp so far, which is unknown here. */
    if (position - segment->indexed_position > index_interval_bytes &&
        last_offset >= segment->offset_of_max_timestamp) {
        uint8_t *entry = add_entry(segment, KL_OFFSET_INDEX);
        kl_store_i32(entry, (int32_t)(last_offset - segment->base_offset));
        kl_store_i32(entry + 4, (int32_t)position);
        segment->indexed_position = position;
        kl_segment_index_max_timestamp(segment);
    }
    segment->size += (int64_t)parsed->header.size_bytes;
}

void kl_segment_remember_batch(struct kl_segment *segment, const struct kl_stored_batch *parsed)
{
    if (segment->recent.count == MAX_RECENT_BATCHES) {
        segment->recent.count /= 2;
        memmove(segment->recent.items, segment->recent.items + segment->recent.count,
                segment->recent.count * sizeof(*segment->recent.items));
    }
    const struct kl_recent_batch batch = {
        .first_offset = (int32_t)(parsed->header.base_offset - segment->base_offset),
        .last_offset = (int32_t)(kl_stored_batch_last_offset(parsed) - segment->base_offset),
        .position = (int32_t)(segment->size - (int64_t)parsed->header.size_bytes),
    };
    KL_VEC_PUSH(&segment->recent, batch);
}

void kl_segment_add_aborted(struct kl_segment *segment, const struct kl_index_entry *aborted)
{
    uint8_t *entry = add_entry(segment, KL_TXN_INDEX);
    kl_store_i16(entry, 0);
    kl_store_i64(entry + 2, aborted->producer_id);
    kl_store_i64(entry + 10, aborted->first_offset);
    kl_store_i64(entry + 18, aborted->offset);
    kl_store_i64(entry + 26, aborted->last_stable);
    segment->last_aborted_offset = aborted->offset;
}
