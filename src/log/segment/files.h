/* Deletes a segment's files, or renames them to *.damaged.
 *
 * A power failure may keep any subset of the changes made to a directory since its last fsync. So
 * the directory is always synced between deleting a live segment's .log and deleting its indexes.
 * Threads: any. The functions that change files block. */
#pragma once

#include "segment/segment.h"

/* Bit masks of enum kl_part. */
#define KL_LOG_PART (1U << KL_PART_LOG)
#define KL_INDEX_PARTS (KL_LOG_PART - 1)
#define KL_ALL_PARTS (KL_LOG_PART | KL_INDEX_PARTS)

/* Removes those parts, at the given stage, at once. */
KL_MUST_USE enum kl_status kl_log_remove_parts(const char *dir, int64_t base_offset, unsigned parts,
                                               const char *stage, struct kl_error *error);

/* Durably removes a segment's .log, and then its indexes. */
KL_MUST_USE enum kl_status kl_log_remove_segment(const char *dir, int64_t base_offset,
                                                 struct kl_error *error);

/* Renames a whole file to *.damaged, and logs the path followed by why. */
KL_MUST_USE enum kl_status kl_log_set_file_aside(const char *path, const char *why,
                                                 struct kl_error *error);

/* The name of the *.damaged file that keeps the bytes of log_path from position on. */
struct kl_path aside_path(const char *log_path, int64_t position);

/* Adds to the metric of bytes that are kept in *.damaged files. */
void kl_damaged_bytes_add(int64_t size);
