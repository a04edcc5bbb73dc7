/* A stored batch of any format, as far as the log must understand it.
 *
 * A directory that Kafka has used for years may hold messages in formats 0 and 1. Each is treated
 * as a batch of one offset, its last, with no producer and no epoch, and is served as it is.
 * Threads: any. */
#pragma once

#include "klamm/record/batch.h"
#include "klamm/record/control.h"

struct kl_stored_batch {
    struct kl_batch_header header;
    bool is_legacy;

    /* Set by kl_stored_batch_read_marker. */
    bool is_marker;
    struct kl_marker marker;
};

static inline int64_t kl_stored_batch_last_offset(const struct kl_stored_batch *parsed)
{
    return kl_batch_last_offset(&parsed->header);
}

/* Reads the header at the start of bytes. KL_AGAIN if bytes is too short for it, else KL_OK or
 * KL_CORRUPT. KL_BATCH_HEADER_BYTES are always enough. */
KL_MUST_USE enum kl_status kl_stored_batch_parse(struct kl_bytes bytes,
                                                 struct kl_stored_batch *parsed);

/* Both take the whole batch. Reading fails only for a malformed control record. */
bool kl_stored_batch_checksum_matches(const struct kl_stored_batch *parsed, const uint8_t *batch);
bool kl_stored_batch_read_marker(struct kl_stored_batch *parsed, const uint8_t *batch);

/* Moves the first whole batch from *rest to *batch, checking its header and reading its marker but
 * not its checksum. KL_AGAIN, changing nothing, when *rest is empty or ends inside a batch. */
KL_MUST_USE enum kl_status kl_stored_batch_next(struct kl_bytes *rest, struct kl_bytes *batch,
                                                struct kl_stored_batch *parsed);
