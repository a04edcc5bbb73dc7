/* Simulates a disk that fails and loses unsynced data. This file implements the file layer's hook,
 * so it makes system calls directly. It detects changes to a directory by listing it before each
 * file operation. */
#include "disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECTOR_BYTES 64 /* Small, because the tests' batches are small. */

struct name {
    const char *text;
    struct inode *inode; /* NULL once the file is deleted. */
    bool is_stuck;       /* A change to this name was lost, so all later ones are lost too. */
};

typedef KL_VEC(struct name) name_list;

/* A creation has no from, and a removal no to. */
struct change {
    const char *from;
    const char *to;
    struct inode *inode;
};

struct inode {
    int fd; /* Kept open, to preserve the contents and so that the inode number is not reused. */
    ino_t number;
    bool is_directory;
    struct kl_buf synced;
    name_list synced_names;
    name_list names;
    KL_VEC(struct change) changes; /* The changes since the directory was last synced. */
};

static struct inode *find_inode(const struct disk *disk, ino_t number)
{
    return kl_map_get(&disk->by_number, KL_BYTES_OF(number));
}

/* NULL if another thread has just removed it. */
static struct inode *open_inode(struct disk *disk, int dir_fd, const char *name)
{
    struct stat info;
    const int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        KL_ASSERT(errno == ENOENT);
        return NULL;
    }
    KL_ASSERT(fstat(fd, &info) == 0);
    struct inode *inode = find_inode(disk, info.st_ino);
    if (inode) {
        close(fd);
        return inode;
    }
    inode = KL_ARENA_NEW(&disk->arena, struct inode);
    *inode = (struct inode){ fd, info.st_ino, S_ISDIR(info.st_mode) };
    KL_VEC_PUSH(&disk->inodes, inode);
    kl_map_put(&disk->by_number, KL_BYTES_OF(inode->number), inode);
    return inode;
}

static struct name *need_name(name_list *names, const char *text)
{
    KL_EACH(name, *names) {
        if (strcmp(name->text, text) == 0) {
            return name;
        }
    }
    KL_VEC_PUSH(names, (struct name){ .text = text });
    return &names->items[names->count - 1];
}

static const char *name_of(const name_list *names, const struct inode *inode)
{
    KL_EACH(name, *names) {
        if (name->inode == inode) {
            return name->text;
        }
    }
    return NULL;
}

static name_list list_names(struct disk *disk, const struct inode *dir)
{
    name_list names = { 0 };
    DIR *stream = fdopendir(dup(dir->fd));
    KL_ASSERT(stream);
    rewinddir(stream);
    for (const struct dirent *entry; (entry = readdir(stream)) != NULL;) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) {
            continue;
        }
        struct inode *inode = find_inode(disk, entry->d_ino);
        inode = inode ? inode : open_inode(disk, dir->fd, entry->d_name);
        const char *text = inode ? name_of(&dir->names, inode) : NULL;
        if (!text || strcmp(text, entry->d_name) != 0) {
            text = kl_arena_str(&disk->arena, kl_str_from(entry->d_name)).data;
        }
        if (inode) {
            KL_VEC_PUSH(&names, (struct name){ text, inode });
        }
    }
    closedir(stream);
    return names;
}

static bool has_text(const name_list *names, const char *text)
{
    KL_EACH(name, *names) {
        if (strcmp(name->text, text) == 0) {
            return true;
        }
    }
    return false;
}

static void look(struct disk *disk, struct inode *dir)
{
    const name_list names = list_names(disk, dir);
    KL_EACH(old, dir->names) {
        const char *text = name_of(&names, old->inode);
        /* A file that a rename overwrote disappears as part of that rename. */
        if (text != old->text && (text || !has_text(&names, old->text))) {
            KL_VEC_PUSH(&dir->changes, (struct change){ old->text, text, old->inode });
        }
    }
    KL_EACH(name, names) {
        if (!name_of(&dir->names, name->inode)) {
            KL_VEC_PUSH(&dir->changes, (struct change){ NULL, name->text, name->inode });
        }
        if (name->inode->is_directory) {
            look(disk, name->inode);
        }
    }
    KL_VEC_FINI(&dir->names);
    dir->names = names;
}

static void read_contents(const struct inode *file, struct kl_buf *out)
{
    struct stat info;
    KL_ASSERT(fstat(file->fd, &info) == 0);
    out->size = 0;
    const ssize_t size =
        pread(file->fd, kl_buf_reserve(out, (size_t)info.st_size + 1), (size_t)info.st_size, 0);
    KL_ASSERT(size >= 0);
    out->size = (size_t)size;
}

static void sync_inode(struct inode *inode)
{
    if (!inode->is_directory) {
        read_contents(inode, &inode->synced);
    }
    inode->changes.count = inode->synced_names.count = 0;
    KL_EACH(name, inode->names) {
        KL_VEC_PUSH(&inode->synced_names, *name);
    }
}

static int before_step(void *arg, enum kl_file_step step, const char *path)
{
    struct disk *disk = arg;
    pthread_mutex_lock(&disk->mutex);
    if (step != KL_STEP_READ && step != KL_STEP_OPEN && !disk->has_stopped) {
        disk->has_stopped = disk->steps_left-- <= 0;
        look(disk, disk->inodes.items[0]);
    }
    const bool has_stopped = disk->has_stopped;
    struct stat info;
    if (!has_stopped && step == KL_STEP_SYNC && stat(path, &info) == 0) {
        struct inode *inode = find_inode(disk, info.st_ino);
        if (inode) {
            sync_inode(inode);
        }
    }
    pthread_mutex_unlock(&disk->mutex);
    return has_stopped ? EIO : 0;
}

void disk_start(struct disk *disk, const char *root, int steps)
{
    *disk = (struct disk){ .root = root };
    pthread_mutex_init(&disk->mutex, NULL);
    look(disk, open_inode(disk, AT_FDCWD, root));
    KL_EACH(inode, disk->inodes) {
        sync_inode(*inode);
    }
    disk_resume(disk, steps);
}

void disk_resume(struct disk *disk, int steps)
{
    disk->steps_left = steps;
    disk->has_stopped = false;
    kl_file_set_fault_hook(before_step, disk);
}

static void lose_writes(struct kl_buf *contents, struct kl_bytes synced, struct kl_rng *rng)
{
    enum {
        LOST,
        CUT,
        ZEROED,
        HOLED,
        KEPT
    } fate = kl_rng_below(rng, KEPT + 1);
    if (fate == LOST) {
        contents->size = 0;
        kl_buf_append(contents, synced.data, synced.size);
    } else if (fate != KEPT && contents->size > synced.size) {
        const size_t kept = synced.size + kl_rng_below(rng, contents->size - synced.size);
        const size_t rest = contents->size - kept;
        /* The size, or a later sector, may have reached the disk without this data. */
        memset(contents->data + kept, 0, fate == HOLED ? KL_MIN(rest, SECTOR_BYTES) : rest);
        contents->size = fate == CUT ? kept : contents->size;
    }
}

static void restore_file(const struct inode *file, const char *path, struct kl_rng *rng)
{
    struct kl_buf contents = { 0 };
    read_contents(file, &contents);
    lose_writes(&contents, kl_buf_bytes(&file->synced), rng);
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    KL_ASSERT(write(fd, contents.data, contents.size) == (ssize_t)contents.size);
    close(fd);
    kl_buf_fini(&contents);
}

static void lose_names(struct inode *dir, struct kl_rng *rng)
{
    name_list *names = &dir->synced_names;
    const uint64_t lost_quarters = kl_rng_below(rng, 5);
    KL_EACH(change, dir->changes) {
        const char *from = change->from ? change->from : change->to;
        const char *to = change->to ? change->to : change->from;
        if (kl_rng_below(rng, 4) < lost_quarters || need_name(names, from)->is_stuck ||
            need_name(names, to)->is_stuck) {
            need_name(names, from)->is_stuck = true;
            need_name(names, to)->is_stuck = true;
        } else {
            need_name(names, from)->inode = NULL;
            need_name(names, to)->inode = change->to ? change->inode : NULL;
        }
    }
}

static void restore_dir(struct disk *disk, struct inode *dir, const char *path, struct kl_rng *rng)
{
    ck_assert_ok(kl_dir_create(path, NULL));
    lose_names(dir, rng);
    KL_EACH(name, dir->synced_names) {
        const char *child = kl_arena_format(&disk->arena, "%s/%s", path, name->text).data;
        if (name->inode && name->inode->is_directory) {
            restore_dir(disk, name->inode, child, rng);
        } else if (name->inode) {
            restore_file(name->inode, child, rng);
        }
    }
}

void disk_finish(struct disk *disk, struct kl_rng *rng)
{
    kl_file_set_fault_hook(NULL, NULL);
    if (rng) {
        look(disk, disk->inodes.items[0]);
        ck_assert_ok(kl_path_remove(disk->root, NULL));
        restore_dir(disk, disk->inodes.items[0], disk->root, rng);
    }
    KL_EACH(item, disk->inodes) {
        struct inode *inode = *item;
        close(inode->fd);
        kl_buf_fini(&inode->synced);
        KL_VEC_FINI(&inode->synced_names);
        KL_VEC_FINI(&inode->names);
        KL_VEC_FINI(&inode->changes);
    }
    KL_VEC_FINI(&disk->inodes);
    kl_map_fini(&disk->by_number);
    kl_arena_fini(&disk->arena);
    pthread_mutex_destroy(&disk->mutex);
}
