/* Writes a node's directories from the plan. The result depends only on the plan, so replicas and
 * voters get identical logs. The meta.properties files come last: without them, the cluster accepts
 * nothing that an interrupted restore has left. */
#include "klamm/log/append.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/producers.h"
#include "klamm/log/tiered.h"
#include "klamm/metadata/builder.h"
#include "restore/internal.h"

/* Well below the size of a fetch. */
#define BATCH_BYTES (256 * KL_KIB)
#define METADATA_EPOCH 1

/* Appends records to one log, in batches. */
struct appender {
    struct kl_planned_key key;
    struct kl_log *log;
    int32_t leader_epoch;
    int64_t time_ms;
    struct kl_buf bytes;
    struct kl_batch_builder batch; /* Open while bytes is not empty. */
    struct kl_error *error;
};

struct node_writer {
    const struct kl_node_config *node;
    const struct kl_loaded_archive *plan;
    const struct kl_image *image;
    struct kl_log_manager *manager;
    struct kl_map appenders;     /* For each of this broker's replicas, by its key. */
    struct kl_uuid directory_id; /* The one to which the plan assigns them. */
};

static enum kl_status check_empty(const char *path, struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(path, &scratch, &listing, error);
    KL_EACH(entry, listing) {
        if (status == KL_OK && entry->name[0] != '.' && strcmp(entry->name, "lost+found") != 0) {
            status = kl_fail(error, KL_EXISTS,
                             "%s is not empty: it holds %s. A restore needs empty directories, "
                             "and deletes nothing",
                             path, entry->name);
        }
    }
    kl_arena_fini(&scratch);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

enum kl_status kl_restore_check_directories(const struct kl_restore *restore,
                                            struct kl_error *error)
{
    const struct kl_node_config *node = kl_config_node(restore->config);
    for (size_t i = 0; node->is_broker && i < node->log_dirs.count; i++) {
        KL_TRY(check_empty(node->log_dirs.items[i], error));
    }
    return check_empty(node->metadata_log_dir, error);
}

/* Appends the batch in appender->bytes, and empties that. */
static enum kl_status append_batch(struct appender *appender)
{
    const struct kl_append append = {
        .batch = appender->bytes.data,
        .size = appender->bytes.size,
        .origin = KL_APPEND_COORDINATOR,
        .leader_epoch = appender->leader_epoch,
        .may_block = true,
    };
    struct kl_appended appended;
    const enum kl_status status = kl_log_append(appender->log, &append, &appended, appender->error);
    kl_buf_fini(&appender->bytes);
    return status;
}

static enum kl_status flush(struct appender *appender)
{
    if (appender->bytes.size == 0) {
        return KL_OK;
    }
    kl_batch_builder_finish(&appender->batch);
    return append_batch(appender);
}

static enum kl_status append_record(struct appender *appender, struct kl_bytes key,
                                    struct kl_bytes value)
{
    if (appender->bytes.size == 0) {
        const struct kl_batch_header header = kl_batch_header_empty();
        kl_batch_builder_init(&appender->batch, &appender->bytes, &header, KL_DEFAULT_LEVEL);
    }
    kl_batch_builder_append(&appender->batch, appender->time_ms, key, value);
    return appender->bytes.size >= BATCH_BYTES ? flush(appender) : KL_OK;
}

/* Commits and releases the log, unless status is a failure. Returns the first failure. */
static enum kl_status finish_log(struct appender *appender, enum kl_status status)
{
    if (status != KL_OK) {
        appender->error = NULL;
    }
    const enum kl_status flushed = flush(appender);
    kl_log_set_high_watermark(appender->log, kl_log_offsets(appender->log).end);
    kl_log_release(appender->log);
    return status != KL_OK ? status : flushed;
}

/* The markers of these transactions were lost with the local segments. Without markers, they would
 * block read_committed consumers for ever. */
static enum kl_status abort_open_transactions(struct appender *appender)
{
    struct kl_arena scratch = { 0 };
    const struct kl_producer_infos producers = kl_log_describe_producers(appender->log, &scratch);
    enum kl_status status = KL_OK;
    KL_EACH(producer, producers) {
        if (status == KL_OK && producer->txn_first_offset >= 0) {
            const struct kl_marker marker = {
                .producer_id = producer->producer_id,
                .producer_epoch = producer->producer_epoch,
                .coordinator_epoch = KL_MAX(producer->coordinator_epoch, 0),
            };
            kl_marker_write(&appender->bytes, &marker, appender->time_ms);
            status = append_batch(appender);
        }
    }
    kl_arena_fini(&scratch);
    return status;
}

static enum kl_status start_log(struct appender *appender,
                                const struct kl_restore_partition *planned, struct kl_error *error)
{
    if (planned->start_offset == planned->end_offset) {
        return planned->end_offset > 0
                   ? kl_log_truncate_fully(appender->log, planned->end_offset, error)
                   : KL_OK;
    }
    struct kl_log_config config = kl_log_config_default();
    config.is_tiered = true;
    kl_log_configure(appender->log, &config);
    struct kl_remote_log_state state = {
        .start_offset = planned->start_offset,
        .offset = planned->end_offset,
    };
    kl_buf_append(&state.producer_snapshot, planned->producer_snapshot.data,
                  planned->producer_snapshot.size);
    enum kl_status status =
        kl_epoch_history_parse(&state.epochs, kl_bytes_str(planned->epoch_checkpoint), error);
    if (status == KL_OK) {
        status = kl_log_start_after_remote(appender->log, &state, error);
    }
    kl_remote_log_state_fini(&state);
    return status != KL_OK ? status : abort_open_transactions(appender);
}

static struct appender *find_appender(const struct node_writer *writer, struct kl_uuid topic_id,
                                      int32_t index)
{
    const struct kl_planned_key key = { topic_id, index };
    return kl_map_get(&writer->appenders, KL_BYTES_OF(key));
}

static enum kl_status apply_message(void *arg, const struct kl_schema *schema, const void *message,
                                    struct kl_error *error)
{
    if (schema == &kl_restore_partition_schema) {
        const struct kl_restore_partition *planned = message;
        struct appender *appender = find_appender(arg, planned->topic_id, planned->partition);
        return appender ? start_log(appender, planned, error) : KL_OK;
    }
    if (schema == &kl_restore_internal_record_schema) {
        const struct kl_restore_internal_record *record = message;
        struct appender *appender = find_appender(arg, record->topic_id, record->partition);
        return appender ? append_record(appender, record->key, record->value) : KL_OK;
    }
    return KL_OK;
}

static enum kl_status create_logs(struct node_writer *writer, struct kl_error *error)
{
    const struct kl_log_config config = kl_log_config_default();
    KL_TREE_EACH(struct kl_topic_image, topic, &writer->image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            if (!kl_broker_ids_contain(partition->replicas, writer->node->id)) {
                continue;
            }
            const struct kl_log_spec spec = {
                .topic = topic->name,
                .partition = partition->index,
                .topic_id = topic->id,
                .config = &config,
                .is_new_partition = true,
            };
            struct kl_log *log = NULL;
            KL_TRY(kl_log_manager_create(writer->manager, &spec, &log, error));
            struct appender *appender = KL_NEW(struct appender);
            *appender = (struct appender){
                .key = { topic->id, partition->index },
                .log = log,
                .leader_epoch = partition->leader_epoch,
                .time_ms = writer->plan->header.time_ms,
                .error = error,
            };
            kl_map_put(&writer->appenders, KL_BYTES_OF(appender->key), appender);
            writer->directory_id = kl_partition_image_directory(partition, writer->node->id);
        }
    }
    return KL_OK;
}

static enum kl_status write_replicas(struct node_writer *writer, struct kl_error *error)
{
    enum kl_status status = kl_log_manager_load(writer->manager, error);
    if (status == KL_OK) {
        status = create_logs(writer, error);
    }
    if (status == KL_OK) {
        status = kl_archive_read(writer->plan->bytes, apply_message, writer, error);
    }
    KL_MAP_EACH(struct appender, appender, &writer->appenders) {
        status = finish_log(appender, status);
        free(appender);
    }
    kl_map_fini(&writer->appenders);
    return status;
}

static enum kl_status append_metadata_record(void *appender, struct kl_bytes record)
{
    return append_record(appender, KL_BYTES_NULL, record);
}

static enum kl_status write_metadata_log(const struct node_writer *writer, struct kl_error *error)
{
    const struct kl_log_config config = kl_log_config_default();
    struct appender appender = {
        .leader_epoch = METADATA_EPOCH,
        .time_ms = writer->plan->header.time_ms,
        .error = error,
    };
    KL_TRY(kl_log_manager_open_metadata_log(writer->manager, &config, &appender.log, error));
    return finish_log(&appender, kl_image_write(writer->image, append_metadata_record, &appender));
}

/* The first directory gets the id that the plan expects, and is written last. */
static enum kl_status write_identities(const struct node_writer *writer, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    for (size_t i = kl_log_manager_dir_count(writer->manager); status == KL_OK && i-- > 0;) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(writer->manager, i);
        const bool is_planned = i == 0 && kl_uuid_names_directory(writer->directory_id);
        char *path = kl_format("%s/meta.properties", dir.path);
        char *text = kl_format("version=1\ncluster.id=%s\nnode.id=%d\ndirectory.id=%s\n",
                               writer->plan->header.cluster_id.data, writer->node->id,
                               kl_uuid_format(is_planned ? writer->directory_id : dir.id).text);
        status = kl_dir_sync_filesystem(dir.path, error);
        if (status == KL_OK) {
            status = kl_path_replace(path, kl_str_bytes(kl_str_from(text)), error);
        }
        free(path);
        free(text);
    }
    return status;
}

static enum kl_status write_node(struct node_writer *writer, struct kl_error *error)
{
    if (writer->node->is_broker) {
        KL_TRY(write_replicas(writer, error));
    }
    if (writer->node->is_controller) {
        KL_TRY(write_metadata_log(writer, error));
    }
    KL_TRY(kl_log_manager_close(writer->manager, -1, error));
    return write_identities(writer, error);
}

enum kl_status kl_restore_write_directories(const struct kl_restore *restore,
                                            const struct kl_loaded_archive *plan,
                                            const struct kl_image *image, struct kl_error *error)
{
    const struct kl_node_config *node = kl_config_node(restore->config);
    const struct kl_log_manager_options options = {
        .node_id = node->id,
        .dirs = node->log_dirs.items,
        .dir_count = node->is_broker ? node->log_dirs.count : 0,
        .metadata_dir = node->metadata_log_dir,
        .config = kl_log_manager_config_of(restore->config),
    };
    struct node_writer writer = { .node = node, .plan = plan, .image = image };
    KL_TRY(kl_log_manager_open(&options, &writer.manager, error));
    const enum kl_status status = write_node(&writer, error);
    kl_log_manager_free(writer.manager);
    if (status != KL_OK) {
        kl_error_prefix(error,
                        "empty this node's directories and restore it again, after fixing this");
    }
    return status;
}
