/* Reads and writes raft/progress, and detects whether the file is a copy. */
#include "libraft/progress_file.h"

#include <assert.h>
#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/record/batch.h"

#define NANOSECONDS_PER_SECOND 1000000000

/* The file's contents. Every field is big-endian. */
struct layout {
    uint64_t identity;
    uint64_t is_recovering;
    uint64_t term;
    uint64_t last_index;
    uint64_t highest_committed_index;
    struct {
        uint64_t raft_id;
        uint64_t term;
        uint64_t committed_index;
    } peers[KL_MAX_VOTERS];
    uint64_t checksum; /* CRC-32C of all that precedes it. */
};

static_assert(sizeof(struct layout) <= 512, "a write must not span two sectors");

static uint64_t checksum_of(const struct layout *layout)
{
    const struct kl_bytes bytes = { (const uint8_t *)layout, offsetof(struct layout, checksum) };
    return htobe64(kl_crc32c(0, bytes));
}

/* Identifies a file by a value that cp, rsync and tar cannot preserve: its creation time, or its
 * inode number on a file system that stores no creation time. The time is preferred because inode
 * numbers are reused. */
static int64_t identity_of(const char *path)
{
    struct statx info;
    if (statx(AT_FDCWD, path, 0, STATX_BTIME | STATX_INO, &info) != 0) {
        return 0;
    }
    return info.stx_mask & STATX_BTIME
               ? (info.stx_btime.tv_sec * NANOSECONDS_PER_SECOND) + info.stx_btime.tv_nsec
               : (int64_t)info.stx_ino;
}

static enum kl_progress_file_state read_progress(const struct kl_progress_file *file,
                                                 const char *path,
                                                 struct kl_stored_progress *progress)
{
    struct kl_buf contents = { 0 };
    struct layout layout = { 0 };
    const enum kl_status status = kl_path_read(path, sizeof(layout), &contents, NULL);
    const size_t size = contents.size;
    if (status == KL_OK && size > 0) {
        memcpy(&layout, contents.data, size);
    }
    kl_buf_fini(&contents);

    /* A crash during the first write leaves the file empty, or full of zeros. */
    const struct layout zeros = { 0 };
    if (status == KL_NOT_FOUND ||
        (status == KL_OK && memcmp(&layout, &zeros, sizeof(layout)) == 0)) {
        return KL_PROGRESS_FILE_ORIGINAL;
    }
    if (status != KL_OK || layout.checksum != checksum_of(&layout)) {
        return KL_PROGRESS_FILE_DAMAGED;
    }
    progress->is_recovering = layout.is_recovering != 0;
    progress->term = (int64_t)be64toh(layout.term);
    progress->last_index = (int64_t)be64toh(layout.last_index);
    progress->highest_committed_index = (int64_t)be64toh(layout.highest_committed_index);
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        progress->peers[i] = (struct kl_stored_peer){
            .raft_id = (int64_t)be64toh(layout.peers[i].raft_id),
            .term = (int64_t)be64toh(layout.peers[i].term),
            .committed_index = (int64_t)be64toh(layout.peers[i].committed_index),
        };
    }
    return (int64_t)be64toh(layout.identity) == file->identity ? KL_PROGRESS_FILE_ORIGINAL
                                                               : KL_PROGRESS_FILE_COPIED;
}

enum kl_progress_file_state kl_progress_file_open(struct kl_progress_file *file, const char *dir,
                                                  struct kl_stored_progress *progress)
{
    char *path = kl_format("%s/progress", dir);
    struct kl_error error;
    *file = (struct kl_progress_file){ 0 };
    *progress = (struct kl_stored_progress){ 0 };
    if (kl_file_open(&file->file, path, KL_FILE_CREATE, &error) != KL_OK ||
        kl_dir_sync(dir, &error) != KL_OK) {
        KL_WARN(QUORUM, "%s", error.message);
    }
    file->identity = identity_of(path);
    const enum kl_progress_file_state state = read_progress(file, path, progress);

    /* Restore the size of a damaged file, because writes overwrite only its start, and an oversized
     * file would never be valid again. */
    if (state == KL_PROGRESS_FILE_DAMAGED && file->file.path &&
        kl_file_truncate(&file->file, sizeof(struct layout), &error) != KL_OK) {
        KL_WARN(QUORUM, "%s", error.message);
    }
    free(path);
    return state;
}

void kl_progress_file_write(const struct kl_progress_file *file,
                            const struct kl_stored_progress *progress, bool needs_sync)
{
    struct layout layout = {
        .identity = htobe64((uint64_t)file->identity),
        .is_recovering = htobe64(progress->is_recovering),
        .term = htobe64((uint64_t)progress->term),
        .last_index = htobe64((uint64_t)progress->last_index),
        .highest_committed_index = htobe64((uint64_t)progress->highest_committed_index),
    };
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        layout.peers[i].raft_id = htobe64((uint64_t)progress->peers[i].raft_id);
        layout.peers[i].term = htobe64((uint64_t)progress->peers[i].term);
        layout.peers[i].committed_index = htobe64((uint64_t)progress->peers[i].committed_index);
    }
    layout.checksum = checksum_of(&layout);

    struct kl_error error;
    if (file->file.path &&
        (kl_file_write(&file->file, 0, &layout, sizeof(layout), &error) != KL_OK ||
         (needs_sync && kl_file_sync(&file->file, &error) != KL_OK))) {
        KL_LOG_LIMITED(QUORUM, WARN, "%s", error.message);
    }
}

void kl_progress_file_close(struct kl_progress_file *file)
{
    kl_file_close(&file->file);
}
