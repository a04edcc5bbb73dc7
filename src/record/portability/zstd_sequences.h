/* Checks the sequences section of a zstd block (RFC 8878, section 3.1.1.3.2).
 * Threads: any. */
#pragma once

#include "portability/zstd_fse.h"

/* The three fields of a sequence, in the order in which a block describes their FSE tables. */
enum kl_zstd_field {
    KL_ZSTD_LITERALS_LENGTH,
    KL_ZSTD_OFFSET,
    KL_ZSTD_MATCH_LENGTH,
    KL_ZSTD_FIELD_COUNT,
};

/* The state that carries over from one block of a frame to the next. */
struct kl_zstd_sequences {
    uint64_t window_bytes;
    uint64_t recent_offsets[3];
    bool has_tables;
    struct kl_fse_table tables[KL_ZSTD_FIELD_COUNT];
};

void kl_zstd_sequences_init(struct kl_zstd_sequences *sequences, uint64_t window_bytes);

/* Adds the section's match lengths to *content_bytes. Returns false unless the bitstream holds
 * exactly the declared number of sequences, and every offset is between 1 and the window size. */
bool kl_zstd_sequences_check(struct kl_zstd_sequences *sequences, struct kl_bytes section,
                             uint64_t *content_bytes);
