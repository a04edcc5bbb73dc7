/* Reads the partitions and batches of a log directory without locking or changing it. */
#include "klamm/log/inspect.h"

#include "klamm/log/name.h"
#include "klamm/log/stored_batch.h"
#include "manager/manager.h"
#include "partition/log.h"

static bool is_segment(const struct kl_dir_entry *entry)
{
    int64_t offset;
    struct kl_str suffix;
    return !entry->is_directory &&
           kl_name_parse_offset(kl_str_from(entry->name), &offset, &suffix) &&
           kl_str_is(suffix, ".log");
}

/* KL_AGAIN if no whole batch starts at position. */
static enum kl_status read_header(const struct kl_file *file, int64_t position,
                                  struct kl_stored_batch *parsed, struct kl_error *error)
{
    int64_t size;
    KL_TRY(kl_file_size(file, &size, error));
    if (size <= position) {
        return KL_AGAIN;
    }
    uint8_t head[KL_BATCH_HEADER_BYTES];
    const size_t left = (size_t)(size - position);
    const struct kl_bytes bytes = { head, KL_MIN(left, sizeof(head)) };
    KL_TRY(kl_file_read(file, position, head, bytes.size, error));
    return kl_stored_batch_parse(bytes, parsed) == KL_OK && parsed->header.size_bytes <= left
               ? KL_OK
               : KL_AGAIN;
}

typedef enum kl_status segment_visitor(void *arg, const struct kl_file *file,
                                       struct kl_error *error);

/* Skips a segment that a running broker deletes meanwhile. */
static enum kl_status visit_segments(const char *path, segment_visitor *visit, void *arg,
                                     struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(path, &arena, &listing, error);
    KL_EACH(entry, listing) {
        if (status != KL_OK || !is_segment(entry)) {
            continue;
        }
        struct kl_file file = { 0 };
        status =
            kl_file_open(&file, kl_path_of("%s/%s", path, entry->name).text, KL_FILE_READ, error);
        status = status == KL_OK ? visit(arg, &file, error) : status;
        status = status == KL_NOT_FOUND || status == KL_AGAIN ? KL_OK : status;
        kl_file_close(&file);
    }
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status count_if_old(void *count, const struct kl_file *file, struct kl_error *error)
{
    struct kl_stored_batch parsed;
    KL_TRY(read_header(file, 0, &parsed, error));
    *(size_t *)count += parsed.is_legacy;
    return KL_OK;
}

static enum kl_status inspect_partition(struct kl_inspected_partition *partition,
                                        struct kl_error *error)
{
    struct kl_path_info info;
    partition->has_topic_id = kl_path_stat(kl_path_of("%s/" KL_TOPIC_ID_FILE, partition->path).text,
                                           &info, NULL) == KL_OK;
    return visit_segments(partition->path, count_if_old, &partition->old_segment_count, error);
}

enum kl_status kl_inspect_dir(const char *path, int32_t node_id, struct kl_arena *arena,
                              struct kl_inspected_dir *dir, struct kl_error *error)
{
    *dir = (struct kl_inspected_dir){ 0 };
    struct kl_dir_listing listing;
    KL_TRY(kl_dir_list(path, arena, &listing, error));
    KL_TRY(kl_log_dir_peek_cluster_id(path, node_id, arena, &dir->cluster_id, error));
    dir->partitions.items = KL_ARENA_ARRAY(arena, struct kl_inspected_partition, listing.count);
    KL_EACH(entry, listing) {
        const struct kl_str name = kl_str_from(entry->name);
        struct kl_inspected_partition *partition = &dir->partitions.items[dir->partitions.count];
        int32_t index;
        if (entry->is_directory && kl_log_name_parse(name, &partition->topic, &index)) {
            partition->path = kl_arena_format(arena, "%s/%s", path, entry->name).data;
            KL_TRY(inspect_partition(partition, error));
            dir->partitions.count++;
        }
        dir->moving_count += entry->is_directory && kl_str_ends_with(name, KL_STR("-future"));
    }
    return KL_OK;
}

struct walk {
    kl_batch_visitor *visit;
    void *arg;
    struct kl_buf batch;
};

static enum kl_status walk_segment(void *arg, const struct kl_file *file, struct kl_error *error)
{
    struct walk *walk = arg;
    struct kl_stored_batch parsed;
    for (int64_t position = 0;; position += (int64_t)parsed.header.size_bytes) {
        KL_TRY(read_header(file, position, &parsed, error));
        const size_t size = parsed.header.size_bytes;
        walk->batch.size = 0;
        KL_TRY(kl_file_read(file, position, kl_buf_extend(&walk->batch, size), size, error));
        if (!kl_stored_batch_checksum_matches(&parsed, walk->batch.data)) {
            return KL_OK;
        }
        if (!parsed.is_legacy) {
            KL_TRY(walk->visit(walk->arg, kl_buf_bytes(&walk->batch), &parsed.header, error));
        }
    }
}

enum kl_status kl_inspect_batches(const char *partition_path, kl_batch_visitor *visit, void *arg,
                                  struct kl_error *error)
{
    struct walk walk = { .visit = visit, .arg = arg };
    const enum kl_status status = visit_segments(partition_path, walk_segment, &walk, error);
    kl_buf_fini(&walk.batch);
    return status;
}
