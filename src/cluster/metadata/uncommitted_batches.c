/* Buffers fetched metadata batches, and applies them once they are committed. */
#include "metadata/uncommitted_batches.h"

#include <inttypes.h>

#include "klamm/record/batch.h"

void kl_uncommitted_batches_init(struct kl_uncommitted_batches *uncommitted,
                                 struct kl_loader *loader)
{
    *uncommitted =
        (struct kl_uncommitted_batches){ .loader = loader, .end = kl_loader_position(loader) };
}

void kl_uncommitted_batches_fini(struct kl_uncommitted_batches *uncommitted)
{
    kl_loader_free(uncommitted->loader);
    kl_buf_fini(&uncommitted->batches);
}

static struct kl_position end_of(const struct kl_batch_header *header)
{
    return (struct kl_position){ kl_batch_last_offset(header) + 1, header->leader_epoch };
}

enum kl_status kl_uncommitted_batches_add(struct kl_uncommitted_batches *uncommitted,
                                          struct kl_bytes records, struct kl_error *error)
{
    for (;;) {
        struct kl_bytes batch;
        struct kl_batch_header header;
        const enum kl_status status = kl_batch_next(&records, &batch, &header, error);
        if (status != KL_OK) {
            return status == KL_AGAIN ? KL_OK : status;
        }
        if (header.base_offset != uncommitted->end.offset ||
            header.leader_epoch < uncommitted->end.epoch) {
            return kl_fail(error, KL_INVALID,
                           "it sent offset %" PRId64 " of epoch %d in place of offset %" PRId64,
                           header.base_offset, header.leader_epoch, uncommitted->end.offset);
        }
        if (!kl_batch_crc_matches(batch)) {
            return kl_fail(error, KL_CORRUPT, "its batch at offset %" PRId64 " fails its checksum",
                           header.base_offset);
        }
        kl_buf_append(&uncommitted->batches, batch.data, batch.size);
        uncommitted->end = end_of(&header);
    }
}

enum kl_status kl_uncommitted_batches_commit(struct kl_uncommitted_batches *uncommitted,
                                             int64_t high_watermark, struct kl_error *error)
{
    struct kl_bytes rest = kl_buf_bytes(&uncommitted->batches);
    const enum kl_status status =
        kl_loader_apply(uncommitted->loader, &rest, high_watermark, error);
    if (rest.size == 0) {
        kl_buf_fini(&uncommitted->batches);
    } else {
        kl_buf_consume(&uncommitted->batches, uncommitted->batches.size - rest.size);
    }
    return status;
}

bool kl_uncommitted_batches_truncate(struct kl_uncommitted_batches *uncommitted,
                                     struct kl_position epoch_end)
{
    struct kl_position end = kl_loader_position(uncommitted->loader);
    if (epoch_end.offset < end.offset || epoch_end.epoch < end.epoch) {
        return false;
    }
    size_t kept_bytes = 0;
    struct kl_bytes rest = kl_buf_bytes(&uncommitted->batches);
    struct kl_bytes batch;
    struct kl_batch_header header;
    while (kl_batch_next(&rest, &batch, &header, NULL) == KL_OK &&
           header.leader_epoch <= epoch_end.epoch && end_of(&header).offset <= epoch_end.offset) {
        kept_bytes += batch.size;
        end = end_of(&header);
    }
    const bool has_shrunk = kept_bytes < uncommitted->batches.size;
    uncommitted->batches.size = kept_bytes;
    uncommitted->end = end;
    return has_shrunk;
}
