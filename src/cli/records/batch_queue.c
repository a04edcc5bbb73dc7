/* Builds, compresses and splits a partition's outgoing batches. */
#include "records/batch_queue.h"

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"

static void free_batch(struct kl_queued_batch *batch)
{
    if (batch) {
        kl_buf_fini(&batch->data);
        KL_VEC_FINI(&batch->numbers);
        free(batch);
    }
}

static int32_t sequence_after(int32_t sequence, int32_t count)
{
    return (int32_t)(((int64_t)sequence + count) & INT32_MAX);
}

void kl_batch_queue_init(struct kl_batch_queue *queue, int64_t producer_id, int16_t producer_epoch,
                         enum kl_compression compression)
{
    *queue = (struct kl_batch_queue){ .next_header = kl_batch_header_empty() };
    queue->next_header.producer_id = producer_id;
    queue->next_header.producer_epoch = producer_epoch;
    queue->next_header.base_sequence = 0;
    queue->next_header.compression = compression;
}

void kl_batch_queue_fini(struct kl_batch_queue *queue)
{
    KL_EACH(batch, queue->sealed) {
        free_batch(*batch);
    }
    KL_VEC_FINI(&queue->sealed);
    free_batch(queue->open);
}

size_t kl_batch_queue_add(struct kl_batch_queue *queue, const struct kl_record *record,
                          int64_t number)
{
    if (!queue->open) {
        /* A compressor for each open batch would take too much memory with many partitions. */
        struct kl_batch_header header = queue->next_header;
        header.compression = KL_COMPRESSION_NONE;
        queue->open = KL_NEW(struct kl_queued_batch);
        kl_batch_builder_init(&queue->builder, &queue->open->data, &header, KL_DEFAULT_LEVEL);
    }
    struct kl_queued_batch *batch = queue->open;
    struct kl_record placed = *record;
    placed.offset = (int64_t)batch->numbers.count;
    kl_batch_builder_add(&queue->builder, &placed);
    KL_VEC_PUSH(&batch->numbers, number);
    const size_t added_bytes = batch->data.size - batch->charged_bytes;
    batch->charged_bytes = batch->data.size;
    return added_bytes;
}

/* Returns a new batch, with the queue's codec, of count records of source. */
static struct kl_queued_batch *copy_records(const struct kl_batch_queue *queue,
                                            const struct kl_queued_batch *source, int32_t first,
                                            int32_t count)
{
    struct kl_queued_batch *copy = KL_NEW(struct kl_queued_batch);
    struct kl_batch_header header = queue->next_header;
    header.base_sequence = sequence_after(source->header.base_sequence, first);
    struct kl_batch_builder builder;
    struct kl_batch_reader reader;
    kl_batch_builder_init(&builder, &copy->data, &header, KL_DEFAULT_LEVEL);
    kl_batch_reader_init(&reader, kl_buf_bytes(&source->data), &source->header, KL_READ_CONTENTS);
    for (struct kl_record record; kl_batch_reader_next(&reader, &record);) {
        if (record.offset >= first && record.offset < first + count) {
            KL_VEC_PUSH(&copy->numbers, source->numbers.items[record.offset]);
            record.offset -= first;
            kl_batch_builder_add(&builder, &record);
        }
    }
    KL_ASSERT(reader.status == KL_OK);
    kl_batch_reader_fini(&reader);
    kl_batch_builder_finish(&builder);
    copy->header = builder.header;
    return copy;
}

void kl_batch_queue_seal(struct kl_batch_queue *queue)
{
    struct kl_queued_batch *batch = queue->open;
    queue->open = NULL;
    kl_batch_builder_finish(&queue->builder);
    batch->header = queue->builder.header;
    const int32_t count = batch->header.record_count;
    if (queue->next_header.compression != KL_COMPRESSION_NONE) {
        struct kl_queued_batch *compressed = copy_records(queue, batch, 0, count);
        compressed->charged_bytes = batch->charged_bytes;
        free_batch(batch);
        batch = compressed;
    }
    queue->next_header.base_sequence = sequence_after(queue->next_header.base_sequence, count);
    KL_VEC_PUSH(&queue->sealed, batch);
}

void kl_batch_queue_pop(struct kl_batch_queue *queue)
{
    struct kl_queued_batch **items = queue->sealed.items;
    free_batch(items[0]);
    queue->sealed.count--;
    memmove((void *)items, (void *)(items + 1), queue->sealed.count * sizeof(*items));
}

void kl_batch_queue_split(struct kl_batch_queue *queue)
{
    struct kl_queued_batch *whole = queue->sealed.items[0];
    const int32_t count = whole->header.record_count;
    KL_ASSERT(count > 1);
    KL_VEC_RESERVE(&queue->sealed, queue->sealed.count + 1);
    struct kl_queued_batch **items = queue->sealed.items;
    memmove((void *)(items + 1), (void *)items, queue->sealed.count++ * sizeof(*items));
    items[0] = copy_records(queue, whole, 0, count / 2);
    items[1] = copy_records(queue, whole, count / 2, count - count / 2);
    items[0]->charged_bytes = whole->charged_bytes / 2;
    items[1]->charged_bytes = whole->charged_bytes - items[0]->charged_bytes;
    free_batch(whole);
}
