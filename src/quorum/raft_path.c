/* Looks for libraft's directory, and deletes it. */
#include "raft_path.h"

#include <string.h>

#include "klamm/base/alloc.h"
#include "klamm/base/file.h"

bool kl_raft_dir_is_absent(const char *path)
{
    char *staging = kl_format("%s.new", path);
    struct kl_path_info info;
    const bool is_absent = kl_path_stat(path, &info, NULL) == KL_NOT_FOUND &&
                           kl_path_stat(staging, &info, NULL) == KL_NOT_FOUND;
    free(staging);
    return is_absent;
}

/* The directory is renamed first, so that a crash never leaves a part of it under its own name. */
enum kl_status kl_raft_dir_delete(const char *path, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    const char *retired = kl_arena_format(&arena, "%s.retired", path).data;
    const char *parent =
        kl_arena_format(&arena, "%.*s", (int)(strrchr(path, '/') - path), path).data;
    struct kl_path_info info;
    enum kl_status status = kl_path_remove(kl_arena_format(&arena, "%s.new", path).data, error);
    status = status == KL_OK ? kl_path_remove(retired, error) : status;
    if (status == KL_OK && kl_path_stat(path, &info, NULL) != KL_NOT_FOUND) {
        status = kl_path_rename(path, retired, error);
    }
    status = status == KL_OK ? kl_dir_sync(parent, error) : status;
    status = status == KL_OK ? kl_path_remove(retired, error) : status;
    kl_arena_fini(&arena);
    return status;
}
