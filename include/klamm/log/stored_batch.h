/* Parses a stored batch of any message format, as far as the log needs to understand it.
 *
 * A directory that Kafka has used for years may hold messages in formats v0 and v1. Each such
 * message is treated as a batch with one offset (its last), no producer and no leader epoch, and is
 * served unchanged.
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

/* Parses the header at the start of bytes. KL_AGAIN if bytes is too short, and KL_CORRUPT if the
 * header is malformed. KL_BATCH_HEADER_BYTES are always enough. */
KL_MUST_USE enum kl_status kl_stored_batch_parse(struct kl_bytes bytes,
                                                 struct kl_stored_batch *parsed);

/* For both functions, batch points to the whole batch. kl_stored_batch_read_marker returns false
 * only for a malformed control record. */
bool kl_stored_batch_checksum_matches(const struct kl_stored_batch *parsed, const uint8_t *batch);
bool kl_stored_batch_read_marker(struct kl_stored_batch *parsed, const uint8_t *batch);

/* Takes the first whole batch off *rest, and sets *batch to it. Validates the header and parses a
 * transaction marker, but does not verify the checksum. KL_AGAIN, leaving *rest unchanged, if *rest
 * is empty or ends inside a batch. */
KL_MUST_USE enum kl_status kl_stored_batch_next(struct kl_bytes *rest, struct kl_bytes *batch,
                                                struct kl_stored_batch *parsed);
