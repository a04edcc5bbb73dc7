/* Deletes a segment's files, or renames them to *.damaged.
 *
 * A power failure may keep any subset of the changes made to a directory since its last fsync. So
 * the directory is always synced between deleting a live segment's .log and deleting its indexes.
 * Threads: any. The functions that change files block. */
#pragma once

#include "segment/segment.h"

/* Bit masks of enum kl_file_type. */
#define KL_SEGMENT_LOG_MASK (1U << KL_SEGMENT_LOG)
#define KL_INDEXES_MASK (KL_SEGMENT_LOG_MASK - 1)
#define KL_SEGMENT_FILES_MASK (KL_SEGMENT_LOG_MASK | KL_INDEXES_MASK)

/* Deletes the segment's files of those types immediately. stage is as for kl_segment_path. */
KL_MUST_USE enum kl_status kl_segment_remove_files(const char *dir, int64_t base_offset,
                                                   unsigned types, const char *stage,
                                                   struct kl_error *error);

/* Durably deletes a segment's .log, and then deletes its indexes. */
KL_MUST_USE enum kl_status kl_segment_remove(const char *dir, int64_t base_offset,
                                             struct kl_error *error);

/* Renames a file to *.damaged, and logs an error made of the path followed by why. */
KL_MUST_USE enum kl_status kl_path_rename_damaged(const char *path, const char *why,
                                                  struct kl_error *error);

/* The name of the *.damaged file that keeps the bytes of log_path from position on. */
struct kl_path kl_path_of_damaged(const char *log_path, int64_t position);

/* Adds to the metric of bytes that are kept in *.damaged files. */
void kl_damaged_bytes_add(int64_t size);
