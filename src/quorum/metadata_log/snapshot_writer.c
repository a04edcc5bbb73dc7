/* Appends to a snapshot's temporary file, and renames the file into place. */
#include "metadata_log/snapshot_writer.h"

#include "klamm/base/alloc.h"
#include "klamm/base/file.h"
#include "klamm/base/logging.h"

struct kl_snapshot_writer kl_snapshot_writer_for_download(struct kl_snapshot_store *store,
                                                          struct kl_position id)
{
    return (struct kl_snapshot_writer){ .store = store, .id = id, .is_download = true };
}

/* All downloads share one name, so abandoned ones do not add up. */
static char *temporary_path(const struct kl_snapshot_writer *writer)
{
    char *final = kl_snapshot_store_path(
        writer->store, writer->is_download ? (struct kl_position){ 0 } : writer->id);
    char *path = kl_format("%s%s", final, writer->is_download ? ".part" : ".tmp");
    free(final);
    return path;
}

enum kl_status kl_snapshot_writer_append(struct kl_snapshot_writer *writer, struct kl_bytes piece,
                                         struct kl_error *error)
{
    char *path = temporary_path(writer);
    struct kl_file file = { 0 };
    enum kl_status status =
        kl_file_open(&file, path, writer->size_bytes == 0 ? KL_FILE_REPLACE : KL_FILE_WRITE, error);
    if (status == KL_OK) {
        status = kl_file_write(&file, writer->size_bytes, piece.data, piece.size, error);
    }
    kl_file_close(&file);
    free(path);
    if (status != KL_OK) {
        kl_snapshot_writer_discard(writer);
        return kl_snapshot_store_report(writer->store, status, error);
    }
    writer->size_bytes += (int64_t)piece.size;
    return KL_OK;
}

enum kl_status kl_snapshot_writer_load(const struct kl_snapshot_writer *writer,
                                       struct kl_loader **loader, struct kl_error *error)
{
    char *path = temporary_path(writer);
    const enum kl_status status = kl_snapshot_file_load(path, writer->id, loader, error);
    free(path);
    return status;
}

enum kl_status kl_snapshot_writer_commit(const struct kl_snapshot_writer *writer,
                                         struct kl_error *error)
{
    char *path = temporary_path(writer);
    struct kl_file file = { 0 };
    enum kl_status status = kl_file_open(&file, path, KL_FILE_WRITE, error);
    if (status == KL_OK) {
        status = kl_file_sync(&file, error);
    }
    kl_file_close(&file);
    if (status == KL_OK) {
        status =
            kl_snapshot_store_adopt(writer->store, path, writer->id, writer->size_bytes, error);
    }
    free(path);
    return kl_snapshot_store_report(writer->store, status, error);
}

void kl_snapshot_writer_discard(const struct kl_snapshot_writer *writer)
{
    char *path = temporary_path(writer);
    struct kl_error error;
    if (kl_path_remove(path, &error) != KL_OK) {
        KL_WARN(QUORUM, "%s", error.message);
    }
    free(path);
}
