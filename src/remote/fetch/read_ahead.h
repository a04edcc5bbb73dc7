/* Recognises sequential readers, and loads blocks ahead of them.
 *
 * A table of fixed size remembers where recent reads ended. A read that starts at such an offset
 * needs no index, and inherits the earlier read's window, which is how far ahead blocks are loaded.
 * The window doubles whenever the reader has had to wait for the store. So it grows until it hides
 * the store's latency, and a slow reader takes little of the cache.
 * Threads: any. */
#pragma once

#include "fetch/scanner.h"

struct kl_read_positions;

struct kl_read_positions *kl_read_positions_new(const struct kl_config *config);
void kl_read_positions_free(struct kl_read_positions *positions);

/* What is known about one read. */
struct kl_chunk_read_ahead {
    int64_t offset;       /* At which the read starts. */
    int64_t window_bytes; /* 0 unless the reader is sequential. */
    bool is_placed;       /* The scanner has been moved to the offset. */
    size_t slot;          /* Private. */
};

/* Looks for the read that this one continues, and moves the scanner to where that one ended. */
struct kl_chunk_read_ahead kl_read_ahead_begin(struct kl_read_positions *positions,
                                               struct kl_remote_scanner *scanner, int64_t offset);

/* Prefetches the blocks of a read of size bytes from the scanner's place, and the window after
 * them. next is the segment after the scanner's, or NULL. */
void kl_read_ahead_prefetch(const struct kl_chunk_read_ahead *read,
                            const struct kl_remote_scanner *scanner, size_t size,
                            const struct kl_remote_segment *next);

/* Remembers that the read ended at the scanner's place. */
void kl_read_ahead_end(struct kl_read_positions *positions, const struct kl_chunk_read_ahead *read,
                       const struct kl_remote_scanner *scanner);
