/* Manages the .reserve file, which holds a little disk space to be released if another program
 * fills the disk. A node needs a few blocks to start, to record a change of retention settings, and
 * to delete records safely. */
#include <fcntl.h>

#include "dir/internal.h"
#include "klamm/base/logging.h"

#define RESERVE_FILE ".reserve"
#define MAX_RESERVE_FILE_BYTES ((int64_t)(4 * KL_MIB))

static struct kl_path path_in(const struct kl_log_dir *dir)
{
    return kl_path_of("%s/" RESERVE_FILE, dir->path);
}

static int64_t size_for(const struct kl_log_dir *dir)
{
    return KL_MIN(atomic_load(&dir->reserved_bytes) / 2, MAX_RESERVE_FILE_BYTES);
}

void kl_log_dir_create_reserve(struct kl_log_dir *dir)
{
    const int64_t size = size_for(dir);
    if (size == 0 || atomic_load(&dir->is_offline) || atomic_load(&dir->headroom_bytes) <= size ||
        atomic_exchange(&dir->has_reserve, true)) {
        return;
    }
    struct kl_file file;
    struct kl_error error;
    if (kl_log_dir_report(dir, kl_file_open(&file, path_in(dir).text, KL_FILE_CREATE, &error),
                          &error) != KL_OK) {
        atomic_store(&dir->has_reserve, false);
    } else if (fallocate(file.fd, 0, 0, size) != 0) {
        KL_DEBUG(STORAGE, "the file system of %s cannot hold space in reserve", dir->path);
    }
    kl_file_close(&file);
    kl_log_dir_measure_space(dir);
}

bool kl_log_dir_release_reserve(struct kl_log_dir *dir)
{
    const struct kl_path path = path_in(dir);
    struct kl_path_info info;
    kl_log_dir_measure_space(dir);
    if (atomic_load(&dir->usable_bytes) >= size_for(dir) ||
        kl_path_stat(path.text, &info, NULL) != KL_OK || kl_path_remove(path.text, NULL) != KL_OK) {
        return false;
    }
    atomic_store(&dir->has_reserve, false);
    KL_WARN(STORAGE, "removed %s, to make room for metadata and for deleting records", path.text);
    return true;
}
