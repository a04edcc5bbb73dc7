/* Checks the sequences section of a zstd block (RFC 8878, section 3.1.1.3.2).
 * Threads: any. */
#pragma once

#include "portability/zstd_fse.h"

/* In the order in which a block describes their tables. */
enum kl_zstd_field {
    KL_ZSTD_LITERALS_LENGTH,
    KL_ZSTD_OFFSET,
    KL_ZSTD_MATCH_LENGTH,
    KL_ZSTD_FIELD_COUNT,
};

/* What carries over from one block of a frame to the next. */
struct kl_zstd_sequences {
    uint64_t window_bytes;
    uint64_t recent_offsets[3];
    bool has_tables;
    struct kl_fse_table tables[KL_ZSTD_FIELD_COUNT];
};

void kl_zstd_sequences_init(struct kl_zstd_sequences *sequences, uint64_t window_bytes);

/* Adds the lengths of the section's matches to *content_bytes. False unless the section holds
 * exactly its sequences, and each offset is from 1 to the size of the window. */
bool kl_zstd_sequences_check(struct kl_zstd_sequences *sequences, struct kl_bytes section,
                             uint64_t *content_bytes);
