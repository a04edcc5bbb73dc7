/* Applies the records for topics and partitions. */
#include "image/deleted_topics.h"
#include "image/entries.h"
#include "replay/internal.h"
#include "replay/stored_size.h"

/* Consumes topic. */
static void put_topic(struct kl_image *image, const struct kl_topic_image *topic)
{
    kl_tree_entry_retain(topic);
    kl_tree_put(&image->topics, topic);
    kl_tree_entry_retain(topic);
    kl_tree_put(&image->topics_by_hash, topic);
    kl_tree_put(&image->topics_by_id, topic);
}

static void adjust_count(size_t *count, bool applies, bool is_added)
{
    if (applies) {
        *count = is_added ? *count + 1 : *count - 1;
    }
}

static void count_partition(struct kl_partition_counts *counts,
                            const struct kl_partition_image *partition, bool is_added)
{
    adjust_count(&counts->total, true, is_added);
    adjust_count(&counts->offline, partition->leader == KL_NO_LEADER, is_added);
    adjust_count(&counts->imbalanced, partition->leader != partition->replicas.items[0], is_added);
    adjust_count(&counts->reassigning, kl_partition_image_is_reassigning(partition), is_added);
}

static const struct kl_topic_image *find_topic(const struct kl_replay_context *context,
                                               struct kl_uuid id)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, id);
    if (!topic) {
        kl_fail(context->error, KL_INVALID, "there is no topic with id %s",
                kl_uuid_format(id).text);
    }
    return topic;
}

/* A topic's name becomes part of a directory name, so it must not contain a path separator or a
 * NUL. */
static bool is_safe_name(struct kl_str name)
{
    return name.size > 0 && !memchr(name.data, '/', name.size) && !memchr(name.data, 0, name.size);
}

enum kl_status kl_apply_topic(const struct kl_replay_context *context, const void *message)
{
    const struct kl_topic_record *record = message;
    if (!is_safe_name(record->name)) {
        return kl_fail(context->error, KL_INVALID, "\"%.*s\" is not a topic name",
                       KL_STR_ARG(record->name));
    }
    if (kl_image_topic(context->image, record->name) ||
        kl_image_topic_by_id(context->image, record->topic_id)) {
        return kl_fail(context->error, KL_INVALID,
                       "the name %.*s or the id %s is already a topic's", KL_STR_ARG(record->name),
                       kl_uuid_format(record->topic_id).text);
    }
    const struct kl_topic_image topic = { .name = record->name, .id = record->topic_id };
    put_topic(context->image, kl_topic_image_new(&topic));
    return KL_OK;
}

static void remove_configs(struct kl_image *image, struct kl_str topic)
{
    const struct kl_config_image *config = kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic);
    if (config) {
        KL_TREE_EACH(struct kl_config_entry_image, entry, &config->entries) {
            image->stored_bytes -= kl_config_stored_size(config, entry);
        }
        kl_tree_remove(&image->configs, config);
    }
}

enum kl_status kl_apply_remove_topic(const struct kl_replay_context *context, const void *message)
{
    const struct kl_remove_topic_record *record = message;
    const struct kl_topic_image *topic = find_topic(context, record->topic_id);
    if (!topic) {
        return KL_INVALID;
    }
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        count_partition(&context->image->partition_counts, partition, false);
    }
    const struct kl_config_image *configs =
        kl_image_config(context->image, KL_IMAGE_TOPIC_CONFIG, topic->name);
    if (kl_config_image_get(configs, KL_STR("remote.storage.enable")).data ||
        kl_config_image_get(configs, KL_STR("remote.log.delete.on.disable")).data) {
        context->image->deleted_topics =
            kl_deleted_topics_add(context->image->deleted_topics, topic->id);
    }
    remove_configs(context->image, topic->name);
    kl_tree_remove(&context->image->topics, topic);
    kl_tree_remove(&context->image->topics_by_hash, topic);
    kl_tree_remove(&context->image->topics_by_id,
                   &(struct kl_topic_image){ .id = record->topic_id });
    return KL_OK;
}

static const char *validate_partition(const struct kl_partition_image *partition)
{
    if (partition->index < 0) {
        return "a negative index";
    }
    if (partition->replicas.count == 0) {
        return "no replicas";
    }
    if (partition->directories.count != partition->replicas.count) {
        return "a different number of directories and replicas";
    }
    if (partition->leader != KL_NO_LEADER &&
        !kl_broker_ids_contain(partition->replicas, partition->leader)) {
        return "a leader that is not a replica";
    }
    if (partition->leader_recovery != KL_LEADER_RECOVERED &&
        partition->leader_recovery != KL_LEADER_RECOVERING) {
        return "an unknown recovery state";
    }
    return NULL;
}

/* topic must be a new copy that is not yet in a tree. */
static void put_partition(struct kl_image *image, struct kl_topic_image *topic,
                          const struct kl_partition_image *source)
{
    const struct kl_partition_image *old = kl_topic_image_partition(topic, source->index);
    if (old) {
        count_partition(&image->partition_counts, old, false);
    }
    count_partition(&image->partition_counts, source, true);
    kl_tree_put(&topic->partitions, kl_partition_image_new(source));
}

static enum kl_status validate_and_put_partition(const struct kl_replay_context *context,
                                                 const struct kl_topic_image *old,
                                                 struct kl_partition_image *partition)
{
    /* Records from before metadata.version 17 have no directories. The zero id is
     * KL_DIRECTORY_MIGRATING. */
    if (partition->directories.count == 0) {
        partition->directories.count = partition->replicas.count;
        partition->directories.items =
            KL_ARENA_ARRAY(context->scratch, struct kl_uuid, partition->replicas.count);
    }
    const char *fault = validate_partition(partition);
    if (fault) {
        return kl_fail(context->error, KL_INVALID, "%s-%d would have %s", old->name.data,
                       partition->index, fault);
    }
    struct kl_topic_image *topic = kl_topic_image_new(old);
    put_partition(context->image, topic, partition);
    put_topic(context->image, topic);
    return KL_OK;
}

enum kl_status kl_apply_partition(const struct kl_replay_context *context, const void *message)
{
    const struct kl_partition_record *record = message;
    const struct kl_topic_image *topic = find_topic(context, record->topic_id);
    if (!topic) {
        return KL_INVALID;
    }
    struct kl_partition_image partition = {
        .index = record->partition_id,
        .leader = record->leader,
        .leader_epoch = record->leader_epoch,
        .partition_epoch = record->partition_epoch,
        .leader_recovery = (enum kl_leader_recovery)record->leader_recovery_state,
        .replicas = kl_broker_ids_of(record->replicas),
        .isr = kl_broker_ids_of(record->isr),
        .elr = kl_broker_ids_of(record->eligible_leader_replicas),
        .last_known_elr = kl_broker_ids_of(record->last_known_elr),
        .adding = kl_broker_ids_of(record->adding_replicas),
        .removing = kl_broker_ids_of(record->removing_replicas),
        .directories = kl_directory_ids_of(record->directories),
    };
    return validate_and_put_partition(context, topic, &partition);
}

static void replace_unless_null(struct kl_broker_ids *ids, struct kl_i32_array change)
{
    if (!change.is_null) {
        *ids = kl_broker_ids_of(change);
    }
}

/* Wraps around on overflow, like a Java int. */
static int32_t next_epoch(int32_t epoch)
{
    return epoch == INT32_MAX ? INT32_MIN : epoch + 1;
}

enum kl_status kl_apply_partition_change(const struct kl_replay_context *context,
                                         const void *message)
{
    const struct kl_partition_change_record *record = message;
    const struct kl_topic_image *topic = find_topic(context, record->topic_id);
    if (!topic) {
        return KL_INVALID;
    }
    const struct kl_partition_image *old = kl_topic_image_partition(topic, record->partition_id);
    if (!old) {
        return kl_fail(context->error, KL_INVALID, "there is no partition %s-%d", topic->name.data,
                       record->partition_id);
    }
    struct kl_partition_image partition = KL_ENTRY_COPY(struct kl_partition_image, old);
    partition.partition_epoch = next_epoch(old->partition_epoch);
    if (record->leader != KL_KEEP_LEADER) {
        partition.leader = record->leader;
        partition.leader_epoch = next_epoch(old->leader_epoch);
    }
    if (record->leader_recovery_state != KL_KEEP_RECOVERY) {
        partition.leader_recovery = (enum kl_leader_recovery)record->leader_recovery_state;
    }
    replace_unless_null(&partition.replicas, record->replicas);
    replace_unless_null(&partition.isr, record->isr);
    replace_unless_null(&partition.elr, record->eligible_leader_replicas);
    replace_unless_null(&partition.last_known_elr, record->last_known_elr);
    replace_unless_null(&partition.adding, record->adding_replicas);
    replace_unless_null(&partition.removing, record->removing_replicas);
    if (!record->directories.is_null) {
        partition.directories = kl_directory_ids_of(record->directories);
    } else if (partition.replicas.count != old->replicas.count) {
        partition.directories.count = 0;
    }
    return validate_and_put_partition(context, topic, &partition);
}

static void clear_elr(struct kl_image *image, const struct kl_topic_image *old)
{
    struct kl_topic_image *topic = NULL;
    KL_TREE_EACH(struct kl_partition_image, before, &old->partitions) {
        if (before->elr.count > 0 || before->last_known_elr.count > 0) {
            struct kl_partition_image partition = KL_ENTRY_COPY(struct kl_partition_image, before);
            partition.elr.count = 0;
            partition.last_known_elr.count = 0;
            partition.partition_epoch = next_epoch(before->partition_epoch);
            topic = topic ? topic : kl_topic_image_new(old);
            put_partition(image, topic, &partition);
        }
    }
    if (topic) {
        put_topic(image, topic);
    }
}

enum kl_status kl_apply_clear_elr(const struct kl_replay_context *context, const void *message)
{
    const struct kl_clear_elr_record *record = message;
    if (record->topic_name.size > 0) {
        const struct kl_topic_image *topic = kl_image_topic(context->image, record->topic_name);
        if (!topic) {
            return kl_fail(context->error, KL_INVALID, "there is no topic %.*s",
                           KL_STR_ARG(record->topic_name));
        }
        clear_elr(context->image, topic);
        return KL_OK;
    }
    struct kl_tree topics = kl_tree_share(&context->image->topics);
    KL_TREE_EACH(struct kl_topic_image, topic, &topics) {
        clear_elr(context->image, topic);
    }
    kl_tree_fini(&topics);
    return KL_OK;
}
