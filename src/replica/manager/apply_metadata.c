/* Compares two metadata images, and creates, updates and removes partitions to match. */
#include "manager/apply_metadata.h"

#include "balancer/running_moves.h"
#include "controller/directory_assignment.h"
#include "fetcher/fetcher_manager.h"
#include "klamm/base/arena.h"
#include "klamm/config/config.h"
#include "klamm/metadata/properties.h"
#include "klamm/replica/remote_tier.h"
#include "manager/log_lifecycle.h"
#include "manager/periodic_checks.h"
#include "manager/table.h"
#include "partition/partition.h"

#define REFRESH_STEP_PARTITIONS 1000

/* A refresh goes round the topics in the order of their names, from wherever the last one was, so
 * that frequent changes cannot keep it from reaching the later topics. */
struct kl_refresh {
    struct kl_replica_manager *replicas;
    struct kl_timer timer;
    struct kl_str next_topic; /* A heap copy, or null for the first topic. */
    size_t passes_left;       /* How often it must still reach the last topic. */
    bool has_new_settings;
};

/* Collects the changes for the next table. That table is published before any partition changes its
 * role, so that a request which fails with NOT_LEADER_OR_FOLLOWER can already name the new
 * leader. */
struct edit {
    struct kl_replica_manager *replicas;
    const struct kl_config *config;
    struct kl_replica_table *table;
    KL_VEC(struct kl_partition *) added;
    KL_VEC(struct kl_partition *) changed;
    KL_VEC(struct kl_partition *) removed; /* Each with a reference. */
};

struct topic_edit {
    struct edit *edit;
    const struct kl_topic_image *topic;
    /* The entry in the previous table; may be NULL. */
    const struct kl_hosted_topic *hosted;
    struct kl_hosted_topic *draft; /* The new entry, created on the first change. */
};

static const struct kl_config_image *topic_settings(const struct kl_image *image,
                                                    struct kl_str topic)
{
    return kl_image_config(image, KL_IMAGE_TOPIC_CONFIG, topic);
}

static struct kl_topic_config resolve_config(const struct edit *edit, struct kl_str topic)
{
    struct kl_arena arena = { 0 };
    const struct kl_topic_config config = kl_topic_config_resolve(
        edit->config,
        kl_config_image_properties(topic_settings(edit->table->image, topic), &arena));
    kl_arena_fini(&arena);
    return config;
}

static struct kl_hosted_topic *ensure_draft(struct topic_edit *change)
{
    if (!change->draft) {
        change->draft = kl_hosted_topic_new(change->topic, change->hosted);
        change->draft->config = resolve_config(change->edit, change->topic->name);
    }
    return change->draft;
}

static void on_partition_changed(void *arg, const void *before, const void *after)
{
    (void)before;
    struct topic_edit *change = arg;
    struct edit *edit = change->edit;
    const struct kl_partition_image *image = after;
    if (!image || (size_t)image->index >= change->topic->partitions.count) {
        return;
    }
    const size_t index = (size_t)image->index;
    const bool is_ours = kl_broker_ids_contain(image->replicas, edit->replicas->node_id);
    struct kl_partition *partition = change->hosted && index < change->hosted->partition_count
                                         ? change->hosted->partitions[index]
                                         : NULL;
    if (is_ours && !partition) {
        partition = kl_partition_new(&edit->replicas->partition_context, edit->replicas,
                                     change->topic->name, change->topic->id, image->index);
        ensure_draft(change)->partitions[index] = partition;
        KL_VEC_PUSH(&edit->added, partition);
    } else if (is_ours) {
        KL_VEC_PUSH(&edit->changed, partition);
    } else if (partition) {
        ensure_draft(change)->partitions[index] = NULL;
        KL_VEC_PUSH(&edit->removed, partition);
    }
}

static bool has_partitions(const struct kl_hosted_topic *topic)
{
    for (size_t i = 0; i < topic->partition_count; i++) {
        if (topic->partitions[i]) {
            return true;
        }
    }
    return false;
}

/* Takes a topic that leaves this broker out of the metrics. That cannot wait until its partitions
 * are freed, because an idle loop or fetch session can hold them indefinitely. */
static void remove_series(const struct kl_hosted_topic *topic)
{
    for (size_t i = 0; i < topic->partition_count; i++) {
        const struct kl_partition *partition = topic->partitions[i];
        if (partition) {
            kl_series_remove(partition->bytes_in);
            kl_series_remove(partition->records_in);
            kl_series_remove(partition->bytes_out);
        }
    }
}

static void on_topic_changed(void *arg, const void *before, const void *after)
{
    if (!after) {
        return;
    }
    const struct kl_topic_image *old_topic = before;
    struct topic_edit change = { .edit = arg, .topic = after };
    const struct kl_tree none = { .compare = change.topic->partitions.compare };
    change.hosted = kl_table_topic_by_id(change.edit->table, change.topic->id).hosted;

    kl_tree_diff(old_topic ? &old_topic->partitions : &none, &change.topic->partitions,
                 on_partition_changed, &change);
    if (change.hosted && change.hosted->partition_count != change.topic->partitions.count) {
        ensure_draft(&change);
    }
    if (change.hosted && change.draft && !has_partitions(change.draft)) {
        remove_series(change.hosted);
    }
    if (change.draft) {
        kl_table_put(change.edit->table, change.draft);
    }
}

static void on_topic_deleted(void *arg, const void *before, const void *after)
{
    struct edit *edit = arg;
    const struct kl_topic_image *topic = before;
    const struct kl_hosted_topic *hosted =
        after ? NULL : kl_table_topic_by_id(edit->table, topic->id).hosted;
    if (!hosted) {
        return;
    }
    for (size_t i = 0; i < hosted->partition_count; i++) {
        if (hosted->partitions[i]) {
            kl_partition_retain(hosted->partitions[i]);
            KL_VEC_PUSH(&edit->removed, hosted->partitions[i]);
        }
    }
    remove_series(hosted);
    kl_table_remove(edit->table, hosted);
}

static void mark_topic_changed(struct edit *edit, const struct kl_hosted_topic *topic)
{
    for (size_t i = 0; i < topic->partition_count; i++) {
        if (topic->partitions[i]) {
            KL_VEC_PUSH(&edit->changed, topic->partitions[i]);
        }
    }
}

static void reconfigure_topic(struct edit *edit, struct kl_str name)
{
    struct topic_edit change = {
        .edit = edit,
        .topic = kl_image_topic(edit->table->image, name),
        .hosted = kl_table_topic(edit->table, name).hosted,
    };
    if (!change.hosted) {
        return;
    }
    struct kl_hosted_topic *draft = ensure_draft(&change);
    mark_topic_changed(edit, draft);
    kl_table_put(edit->table, draft);
}

static void on_config_changed(void *arg, const void *before, const void *after)
{
    const struct kl_config_image *config = after ? after : before;
    if (config->resource_type == KL_IMAGE_TOPIC_CONFIG) {
        reconfigure_topic(arg, config->resource_name);
    }
}

static struct kl_broker_state broker_state_of(const struct kl_node_image *broker)
{
    if (!broker) {
        return (struct kl_broker_state){ .epoch = -1 };
    }
    return (struct kl_broker_state){
        .epoch = broker->epoch,
        .rack = kl_rack_key(broker->rack),
        .is_unfenced = !broker->fenced,
        .is_shutting_down = broker->in_controlled_shutdown,
    };
}

static bool is_throttled(const struct edit *edit, const struct kl_partition *partition,
                         enum kl_setting list)
{
    const struct kl_str replicas =
        kl_config_image_get(topic_settings(edit->table->image, partition->topic),
                            kl_str_from(kl_setting_row(list)->name));
    return kl_throttle_names_replica(replicas, partition->index, edit->replicas->node_id);
}

static void assign(const struct edit *edit, struct kl_partition *partition)
{
    struct kl_replica_manager *replicas = edit->replicas;
    const struct kl_image *image = edit->table->image;
    const struct kl_partition_image *decided = kl_topic_image_partition(
        kl_image_topic_by_id(image, partition->topic_id), partition->index);
    const struct kl_topic_config *config =
        &kl_table_topic_by_id(edit->table, partition->topic_id).hosted->config;

    struct kl_assignment assignment = {
        .leader_id = decided->leader,
        .leader_epoch = decided->leader_epoch,
        .partition_epoch = decided->partition_epoch,
        .is_recovering = decided->leader_recovery == KL_LEADER_RECOVERING,
        .is_in_isr = kl_broker_ids_contain(decided->isr, replicas->node_id),
        .is_leader_throttled =
            is_throttled(edit, partition, KL_SET_TOPIC_LEADER_REPLICATION_THROTTLED_REPLICAS),
        .is_follower_throttled =
            is_throttled(edit, partition, KL_SET_TOPIC_FOLLOWER_REPLICATION_THROTTLED_REPLICAS),
        .is_moved_by_balancer = kl_is_moved_by_balancer(image, partition->topic_id, decided),
        .is_being_added = kl_broker_ids_contain(decided->adding, replicas->node_id),
        .is_flushed = config->flush_messages != INT64_MAX || config->flush_ms != INT64_MAX,
        .max_batch_bytes = config->max_message_bytes,
        .rules = { .min_replicas = config->min_insync_replicas,
                   .min_racks = config->min_insync_racks,
                   .max_lag_ms = kl_config_long(edit->config, KL_SET_REPLICA_LAG_TIME_MAX_MS) },
    };
    KL_EACH(id, decided->replicas) {
        /* The last known ELR counts as ELR, because an unclean recovery may elect its members
         * (KIP-966). */
        const bool in_elr = kl_broker_ids_contain(decided->elr, *id) ||
                            kl_broker_ids_contain(decided->last_known_elr, *id);
        KL_VEC_PUSH(
            &assignment.members,
            (struct kl_isr_member){ .id = *id,
                                    .in_isr = kl_broker_ids_contain(decided->isr, *id),
                                    .in_elr = in_elr,
                                    .is_adding = kl_broker_ids_contain(decided->adding, *id),
                                    .broker = broker_state_of(kl_image_broker(image, *id)) });
    }
    partition->directory = kl_partition_image_directory(decided, replicas->node_id);
    partition->log_config = kl_log_config_of_topic(config);
    partition->log_config.keeps_remote_start =
        partition->context->remote_tier && !config->remote_log_delete_on_disable;
    if (partition->log) {
        kl_log_configure(partition->log, &partition->log_config);
        /* Tiering may be on again before the purge begins, which is then called off. */
        if (!config->remote_storage_enable && config->remote_log_delete_on_disable) {
            kl_partition_allow_remote_deletion(partition, kl_log_offsets(partition->log).start);
        }
    }
    kl_partition_assign(partition, &assignment);
    kl_fetcher_manager_update(replicas->fetchers, partition);
    kl_dir_assignment_check(partition);
}

static void notify_subscribers(const struct kl_replica_manager *replicas,
                               struct kl_partition *partition)
{
    KL_EACH(subscription, replicas->subscriptions) {
        if (kl_str_equal(subscription->topic, partition->topic)) {
            subscription->on_hosted(subscription->arg, partition);
        }
    }
}

static void commit(struct edit *edit)
{
    struct kl_replica_manager *replicas = edit->replicas;
    KL_EACH(partition, edit->added) {
        notify_subscribers(replicas, *partition);
    }
    replicas->table = edit->table;
    kl_rcu_publish(replicas->tables, edit->table);

    /* Delete first, because a topic that was created again needs the same directory names. */
    KL_EACH(partition, edit->removed) {
        kl_partition_remove(*partition);
        kl_fetcher_manager_update(replicas->fetchers, *partition);
        kl_log_lifecycle_delete(replicas->log_lifecycle, *partition);
        kl_partition_release(*partition);
    }
    KL_EACH(partition, edit->added) {
        assign(edit, *partition);
        kl_log_lifecycle_open(replicas->log_lifecycle, *partition);
    }
    KL_EACH(partition, edit->changed) {
        assign(edit, *partition);
    }
    kl_log_lifecycle_resume(replicas->log_lifecycle);
    kl_fetcher_manager_flush(replicas->fetchers);
    kl_periodic_checks_start(replicas->checks);

    KL_VEC_FINI(&edit->added);
    KL_VEC_FINI(&edit->changed);
    KL_VEC_FINI(&edit->removed);
}

static struct edit begin_edit(struct kl_replica_manager *replicas, const struct kl_image *image)
{
    return (struct edit){
        .replicas = replicas,
        .config = kl_rcu_read(replicas->options.config),
        .table = kl_table_successor(replicas->table, image),
    };
}

static void on_refresh_step(struct kl_timer *timer)
{
    struct kl_refresh *refresh = KL_CONTAINER_OF(timer, struct kl_refresh, timer);
    const struct kl_replica_table *table = refresh->replicas->table;
    struct edit edit = begin_edit(refresh->replicas, table->image);
    struct kl_tree_cursor cursor;
    const struct kl_hosted_topic *topic = kl_tree_seek(
        &cursor, &table->topics, &(struct kl_hosted_topic){ .name = refresh->next_topic });
    for (; topic && edit.changed.count < REFRESH_STEP_PARTITIONS; topic = kl_tree_next(&cursor)) {
        if (refresh->has_new_settings) {
            reconfigure_topic(&edit, topic->name);
        } else {
            mark_topic_changed(&edit, topic);
        }
    }
    kl_str_free(refresh->next_topic);
    refresh->next_topic = topic ? kl_str_dup(topic->name) : KL_STR_NULL;
    refresh->passes_left -= !topic;
    commit(&edit);
    if (refresh->passes_left > 0) {
        kl_timer_start(timer, 1);
    } else {
        refresh->has_new_settings = false;
    }
}

static void start_refresh(struct kl_refresh *refresh)
{
    refresh->passes_left = refresh->next_topic.data ? 2 : 1;
    kl_timer_stop(&refresh->timer);
    on_refresh_step(&refresh->timer);
}

struct kl_refresh *kl_refresh_new(struct kl_replica_manager *replicas)
{
    struct kl_refresh *refresh = KL_NEW(struct kl_refresh);
    refresh->replicas = replicas;
    kl_timer_init(&refresh->timer, replicas->options.control, on_refresh_step);
    return refresh;
}

void kl_refresh_stop(struct kl_refresh *refresh)
{
    kl_timer_stop(&refresh->timer);
}

void kl_refresh_free(struct kl_refresh *refresh)
{
    kl_str_free(refresh->next_topic);
    free(refresh);
}

void kl_apply_image(struct kl_replica_manager *replicas, const struct kl_image *image)
{
    const struct kl_image *before = replicas->table->image;
    const bool has_same_brokers = kl_tree_same(&before->brokers, &image->brokers) &&
                                  before->metadata_version == image->metadata_version;
    if (has_same_brokers && kl_tree_same(&before->topics_by_id, &image->topics_by_id) &&
        kl_tree_same(&before->configs, &image->configs)) {
        return;
    }
    struct edit edit = begin_edit(replicas, image);
    kl_tree_diff(&before->topics_by_id, &image->topics_by_id, on_topic_deleted, &edit);
    kl_tree_diff(&before->topics_by_id, &image->topics_by_id, on_topic_changed, &edit);
    kl_tree_diff(&before->configs, &image->configs, on_config_changed, &edit);
    commit(&edit);
    if (!has_same_brokers) {
        start_refresh(replicas->refresh);
    }
}

void kl_apply_settings(struct kl_replica_manager *replicas)
{
    replicas->refresh->has_new_settings = true;
    start_refresh(replicas->refresh);
}
