/* Writes and reads an archive: the contents of one backup object. It is a series of compressed
 * record batches, whose records are the messages of klamm_backup_records.schema between a header
 * and a footer. The batches' CRCs and the footer's count reveal damage and truncation. Threads:
 * owner only. */
#pragma once

#include "klamm/protocol/messages/klamm_backup_records.h"
#include "klamm/record/builder.h"

/* The largest archive that is stored or loaded. */
#define KL_ARCHIVE_MAX_BYTES (512 * KL_MIB)

/* It must not move between init and finish. */
struct kl_archive_writer {
    struct kl_buf bytes;

    /* Private. */
    struct kl_batch_builder batch;
    size_t batch_bytes; /* Before compression; 0 while no batch is open. */
    int64_t record_count;
    int64_t time_ms;
};

void kl_archive_writer_init(struct kl_archive_writer *writer,
                            const struct kl_backup_header *header);
void kl_archive_add(struct kl_archive_writer *writer, const struct kl_schema *schema,
                    const void *message);

/* Completes writer->bytes, which the caller must then free. KL_LIMIT if it is too large. */
KL_MUST_USE enum kl_status kl_archive_writer_finish(struct kl_archive_writer *writer,
                                                    struct kl_error *error);

/* Gets each message, starting with the header. It is valid only during the call. */
typedef enum kl_status kl_archive_visitor(void *arg, const struct kl_schema *schema,
                                          const void *message, struct kl_error *error);

/* Stops at visit's first failure. KL_CORRUPT may come after some messages have been visited, so
 * call kl_archive_check first. */
KL_MUST_USE enum kl_status kl_archive_read(struct kl_bytes archive, kl_archive_visitor *visit,
                                           void *arg, struct kl_error *error);

/* Checks the whole archive, and copies its header to arena. */
KL_MUST_USE enum kl_status kl_archive_check(struct kl_bytes archive, struct kl_arena *arena,
                                            struct kl_backup_header *header,
                                            struct kl_error *error);
