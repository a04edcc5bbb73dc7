/* Maps, reuses and unmaps the memory of cached blocks. */
#include "fetch/block_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "klamm/base/alloc.h"

#define MAX_SPARES 16

struct kl_block_memory {
    char *directory;
    size_t max_spare_bytes;

    pthread_mutex_t mutex;
    struct kl_mapping spares[MAX_SPARES];
    size_t spare_count;
    size_t spare_bytes;
};

/* The space is allocated first, because a write to a mapping cannot report a full disk. */
static enum kl_status create_file(const char *directory, size_t size, int *fd,
                                  struct kl_error *error)
{
    char *path = kl_format("%s/klamm-chunk-XXXXXX", directory);
    *fd = mkostemp(path, O_CLOEXEC);
    const int failure = *fd < 0 || unlink(path) != 0 ? errno : posix_fallocate(*fd, 0, (off_t)size);
    free(path);
    if (failure == 0) {
        return KL_OK;
    }
    if (*fd >= 0) {
        close(*fd);
    }
    /* Not the errno's own status, which a reader could take for a missing or forbidden object. */
    (void)kl_fail_errno(error, failure,
                        "rsm.config.fetch.chunk.cache.path: cannot create a file in %s", directory);
    return KL_IO;
}

static enum kl_status map(const struct kl_block_memory *memory, size_t size,
                          struct kl_mapping *mapping, struct kl_error *error)
{
    int fd = -1;
    if (memory->directory) {
        KL_TRY(create_file(memory->directory, size, &fd, error));
    }
    const int flags = fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    const int failure = errno;
    if (fd >= 0) {
        close(fd);
    }
    if (data == MAP_FAILED) {
        return kl_fail_errno(error, failure, "cannot map %zu bytes for the chunk cache", size);
    }
    *mapping = (struct kl_mapping){ data, size };
    return KL_OK;
}

/* Removes a spare of that size, or else one of another size. Returns a zeroed mapping if there is
 * no spare. */
static struct kl_mapping remove_spare(struct kl_block_memory *memory, size_t size)
{
    struct kl_mapping spare = { 0 };
    pthread_mutex_lock(&memory->mutex);
    if (memory->spare_count > 0) {
        size_t i = memory->spare_count - 1;
        while (i > 0 && memory->spares[i].size != size) {
            i--;
        }
        spare = memory->spares[i];
        memory->spares[i] = memory->spares[--memory->spare_count];
        memory->spare_bytes -= spare.size;
    }
    pthread_mutex_unlock(&memory->mutex);
    return spare;
}

static void unmap(struct kl_mapping mapping)
{
    if (mapping.data) {
        munmap(mapping.data, mapping.size);
    }
}

enum kl_status kl_block_memory_new(const char *directory, size_t max_spare_bytes,
                                   struct kl_block_memory **memory, struct kl_error *error)
{
    if (directory) {
        int fd;
        KL_TRY(create_file(directory, 1, &fd, error));
        close(fd);
    }
    *memory = KL_NEW(struct kl_block_memory);
    **memory = (struct kl_block_memory){ .directory = kl_strdup(directory),
                                         .max_spare_bytes = max_spare_bytes,
                                         .mutex = PTHREAD_MUTEX_INITIALIZER };
    return KL_OK;
}

void kl_block_memory_free(struct kl_block_memory *memory)
{
    for (size_t i = 0; i < memory->spare_count; i++) {
        unmap(memory->spares[i]);
    }
    pthread_mutex_destroy(&memory->mutex);
    free(memory->directory);
    free(memory);
}

enum kl_status kl_block_memory_take(struct kl_block_memory *memory, size_t size,
                                    struct kl_mapping *mapping, struct kl_error *error)
{
    const struct kl_mapping spare = remove_spare(memory, size);
    if (spare.size == size) {
        *mapping = spare;
        return KL_OK;
    }
    unmap(spare);
    return map(memory, size, mapping, error);
}

void kl_block_memory_return(struct kl_block_memory *memory, struct kl_mapping mapping)
{
    if (!mapping.data) {
        return;
    }
    pthread_mutex_lock(&memory->mutex);
    const bool is_kept = memory->spare_count < MAX_SPARES &&
                         memory->spare_bytes + mapping.size <= memory->max_spare_bytes;
    if (is_kept) {
        memory->spares[memory->spare_count++] = mapping;
        memory->spare_bytes += mapping.size;
    }
    pthread_mutex_unlock(&memory->mutex);
    if (!is_kept) {
        unmap(mapping);
    }
}

void kl_block_memory_shrink(struct kl_block_memory *memory)
{
    unmap(remove_spare(memory, 0));
}
