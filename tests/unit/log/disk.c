#include "disk.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* This file goes around the file layer, whose hook it implements. */

static struct synced_file *find(struct disk *disk, ino_t inode)
{
    KL_EACH(file, disk->files) {
        if (file->inode == inode) {
            return file;
        }
    }
    return NULL;
}

static void remember(struct disk *disk, const char *path, struct kl_rng *rng)
{
    (void)rng;
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) {
        return;
    }
    if (!find(disk, info.st_ino)) {
        KL_VEC_PUSH(&disk->files,
                    (struct synced_file){ open(path, O_RDONLY | O_CLOEXEC), info.st_ino });
    }
    struct synced_file *file = find(disk, info.st_ino);
    const size_t size = (size_t)info.st_size;
    file->contents.size = 0;
    KL_ASSERT(pread(file->fd, kl_buf_extend(&file->contents, size), size, 0) == info.st_size);
}

static void lose_writes(struct disk *disk, const char *path, struct kl_rng *rng)
{
    struct stat info;
    KL_ASSERT(stat(path, &info) == 0);
    const struct synced_file *file = find(disk, info.st_ino);
    const struct kl_bytes synced = file ? kl_buf_bytes(&file->contents) : KL_BYTES_EMPTY;
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    const uint64_t fate = kl_rng_below(rng, 4);
    if (fate == 0) {
        KL_ASSERT(ftruncate(fd, 0) == 0);
        KL_ASSERT(pwrite(fd, synced.data, synced.size, 0) == (ssize_t)synced.size);
    } else if (fate < 3 && (size_t)info.st_size > synced.size) {
        const size_t kept = synced.size + kl_rng_below(rng, (size_t)info.st_size - synced.size);
        KL_ASSERT(ftruncate(fd, (off_t)kept) == 0);
        /* The size may have reached the disk without the data. */
        KL_ASSERT(fate == 1 || ftruncate(fd, info.st_size) == 0);
    }
    close(fd);
}

static void visit_files(struct disk *disk, const char *dir,
                        void (*visit)(struct disk *, const char *, struct kl_rng *),
                        struct kl_rng *rng)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    ck_assert_ok(kl_dir_list(dir, &arena, &listing, NULL));
    KL_EACH(entry, listing) {
        const char *path = kl_arena_format(&arena, "%s/%s", dir, entry->name).data;
        if (entry->is_directory) {
            visit_files(disk, path, visit, rng);
        } else {
            visit(disk, path, rng);
        }
    }
    kl_arena_fini(&arena);
}

static int before_step(void *arg, enum kl_file_step step, const char *path)
{
    struct disk *disk = arg;
    pthread_mutex_lock(&disk->mutex);
    if (step != KL_STEP_READ && step != KL_STEP_OPEN && disk->steps_left-- <= 0) {
        disk->has_stopped = true;
    }
    const bool has_stopped = disk->has_stopped;
    if (!has_stopped && step == KL_STEP_SYNC) {
        remember(disk, path, NULL);
    }
    pthread_mutex_unlock(&disk->mutex);
    return has_stopped ? EIO : 0;
}

void disk_start(struct disk *disk, const char *root, int steps)
{
    *disk = (struct disk){ .steps_left = steps };
    pthread_mutex_init(&disk->mutex, NULL);
    visit_files(disk, root, remember, NULL);
    kl_file_set_fault_hook(before_step, disk);
}

void disk_finish(struct disk *disk, const char *root, struct kl_rng *rng)
{
    kl_file_set_fault_hook(NULL, NULL);
    if (rng) {
        visit_files(disk, root, lose_writes, rng);
    }
    KL_EACH(file, disk->files) {
        close(file->fd);
        kl_buf_fini(&file->contents);
    }
    KL_VEC_FINI(&disk->files);
    pthread_mutex_destroy(&disk->mutex);
}
