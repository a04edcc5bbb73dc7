/* Turns the old cluster's metadata into the new one's. Topics keep their ids, which are part of the
 * segments' keys.
 *
 * Each replica is in the ISR, and is assigned to a directory id that only a restore gives to its
 * broker. So the controller treats a broker that starts without a restore as having lost its
 * replicas, and it copies them from the others. */
#include "klamm/metadata/builder.h"
#include "klamm/metadata/records.h"
#include "klamm/tiering/metadata_record.h"
#include "restore/internal.h"

/* The old cluster may have gone on for a while after its last backup. These keep the new cluster
 * from using a leader epoch or a producer id that its clients or segments already have. */
#define LEADER_EPOCH_MARGIN 1000
#define PRODUCER_ID_MARGIN 1000000000

struct rewriter {
    struct kl_planner *planner;
    struct kl_image_builder *builder;
    struct kl_broker_ids brokers;
    struct kl_uuid *directories; /* Parallel to brokers. */
    size_t placed_count;
    struct kl_arena scratch;
    struct kl_error *error;
};

void kl_list_replica_brokers(const struct kl_image *image, struct kl_broker_list *list)
{
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            KL_EACH(id, partition->replicas) {
                if (kl_broker_ids_contain(
                        (struct kl_broker_ids){ list->ids.items, list->ids.count }, *id)) {
                    continue;
                }
                KL_VEC_PUSH(&list->ids, *id);
                size_t at = list->ids.count - 1;
                for (; at > 0 && list->ids.items[at - 1] > *id; at--) {
                    list->ids.items[at] = list->ids.items[at - 1];
                }
                list->ids.items[at] = *id;
            }
        }
    }
}

static enum kl_status emit(struct rewriter *rewriter, const struct kl_schema *schema,
                           const void *record)
{
    struct kl_buf encoded = { 0 };
    const enum kl_status status =
        kl_metadata_record_encode(&encoded, schema, rewriter->planner->image->metadata_version,
                                  record)
            ? kl_image_builder_apply(rewriter->builder, kl_buf_bytes(&encoded), rewriter->error)
            : kl_fail(rewriter->error, KL_INVALID, "cannot encode a %s", schema->name);
    kl_buf_fini(&encoded);
    return status;
}

/* Takes the brokers in turn, so that they get equal numbers of replicas and of leaders. */
static struct kl_broker_ids place(struct rewriter *rewriter, size_t replication_factor)
{
    const struct kl_broker_ids brokers = rewriter->brokers;
    const size_t count = KL_MIN(replication_factor, brokers.count);
    int32_t *ids = KL_ARENA_ARRAY(&rewriter->scratch, int32_t, count);
    for (size_t i = 0; i < count; i++) {
        ids[i] = brokers.items[(rewriter->placed_count + i) % brokers.count];
    }
    rewriter->placed_count++;
    return (struct kl_broker_ids){ ids, count };
}

static enum kl_status emit_partition(struct rewriter *rewriter, struct kl_uuid topic_id,
                                     int32_t index, struct kl_broker_ids replicas,
                                     int32_t old_epoch)
{
    struct kl_uuid *directories =
        KL_ARENA_ARRAY(&rewriter->scratch, struct kl_uuid, replicas.count);
    for (size_t i = 0; i < replicas.count; i++) {
        directories[i] =
            rewriter->directories[kl_broker_ids_find(rewriter->brokers, replicas.items[i])];
    }
    const struct kl_partition_image partition = {
        .index = index,
        .leader = KL_NO_LEADER,
        .leader_epoch = old_epoch + LEADER_EPOCH_MARGIN,
        .replicas = replicas,
        .isr = replicas,
        .directories = { directories, replicas.count },
    };
    const struct kl_partition_record record = kl_partition_image_record(&partition, topic_id);
    return emit(rewriter, &kl_partition_record_schema, &record);
}

static enum kl_status rewrite_partition(struct rewriter *rewriter,
                                        const struct kl_partition_record *old)
{
    /* A reassignment that was under way counts as finished. */
    int32_t *ids = KL_ARENA_ARRAY(&rewriter->scratch, int32_t, old->replicas.count);
    struct kl_broker_ids replicas = { ids, 0 };
    KL_EACH(id, old->replicas) {
        if (!kl_broker_ids_contain(kl_broker_ids_of(old->removing_replicas), *id)) {
            ids[replicas.count++] = *id;
        }
    }
    if (rewriter->planner->restore->options->brokers.count > 0) {
        replicas = place(rewriter, replicas.count);
    }
    const struct kl_planned_partition *planned =
        kl_planner_partition(rewriter->planner, old->topic_id, old->partition_id);
    const int32_t epoch = planned ? KL_MAX(planned->last_epoch, planned->rank.leader_epoch) : 0;
    return emit_partition(rewriter, old->topic_id, old->partition_id, replicas,
                          KL_MAX(epoch, old->leader_epoch));
}

/* Whether a dynamic setting describes one of the old machines. */
static bool is_obsolete(const struct rewriter *rewriter, const struct kl_config_record *setting)
{
    int64_t id;
    if (setting->resource_type != KL_IMAGE_BROKER_CONFIG ||
        !kl_str_to_i64(setting->resource_name, &id)) {
        return false;
    }
    const struct kl_broker_ids chosen = rewriter->planner->restore->options->brokers;
    return (chosen.count > 0 && !kl_broker_ids_contain(chosen, (int32_t)id)) ||
           kl_str_is(setting->name, "listeners") ||
           kl_str_is(setting->name, "advertised.listeners") ||
           kl_str_is(setting->name, "cordoned.log.dirs");
}

static enum kl_status rewrite_record(void *arg, struct kl_bytes record)
{
    struct rewriter *rewriter = arg;
    kl_arena_fini(&rewriter->scratch);
    const struct kl_partition_record *partition =
        kl_metadata_record_as(record, &kl_partition_record_schema, &rewriter->scratch);
    const struct kl_config_record *setting =
        kl_metadata_record_as(record, &kl_config_record_schema, &rewriter->scratch);
    if (partition) {
        return rewrite_partition(rewriter, partition);
    }
    if (setting && is_obsolete(rewriter, setting)) {
        kl_planner_note(rewriter->planner,
                        "Not restored, because it belongs to an old machine: the setting %.*s of "
                        "broker %.*s.",
                        KL_STR_ARG(setting->name), KL_STR_ARG(setting->resource_name));
        return KL_OK;
    }
    return kl_image_builder_apply(rewriter->builder, record, rewriter->error);
}

/* The backup lacks this topic if it was taken just before the first segment was copied. */
static enum kl_status add_remote_metadata_topic(struct rewriter *rewriter)
{
    const struct kl_topic_creation topic = kl_remote_metadata_topic(
        rewriter->planner->restore->config, rewriter->brokers.count, &rewriter->scratch);
    const struct kl_uuid id = kl_uuid_random();
    KL_TRY(emit(rewriter, &kl_topic_record_schema, &(struct kl_topic_record){ topic.name, id }));
    for (int32_t index = 0; index < topic.partition_count; index++) {
        KL_TRY(emit_partition(rewriter, id, index,
                              place(rewriter, (size_t)topic.replication_factor), 0));
    }
    for (size_t i = 0; i < topic.setting_count; i++) {
        const struct kl_config_record setting = {
            .resource_type = KL_IMAGE_TOPIC_CONFIG,
            .resource_name = topic.name,
            .name = kl_str_from(topic.settings[i].name),
            .value = kl_str_from(topic.settings[i].value),
        };
        KL_TRY(emit(rewriter, &kl_config_record_schema, &setting));
    }
    return KL_OK;
}

static enum kl_status rewrite(struct rewriter *rewriter)
{
    const struct kl_planner *planner = rewriter->planner;
    KL_TRY(kl_image_write(planner->image, rewrite_record, rewriter));
    const struct kl_producer_ids_record producer_ids = {
        .broker_id = -1,
        .broker_epoch = -1,
        .next_producer_id = planner->image->next_producer_id + PRODUCER_ID_MARGIN,
    };
    KL_TRY(emit(rewriter, &kl_producer_ids_record_schema, &producer_ids));

    bool has_segments = false;
    KL_EACH(partition, planner->partitions) {
        has_segments |= (*partition)->start_offset < (*partition)->end_offset;
    }
    return has_segments && !kl_image_topic(planner->image, KL_STR(KL_REMOTE_METADATA_TOPIC))
               ? add_remote_metadata_topic(rewriter)
               : KL_OK;
}

enum kl_status kl_planner_build_image(struct kl_planner *planner, const struct kl_image **image,
                                      struct kl_error *error)
{
    struct kl_broker_list old_brokers = { 0 };
    kl_list_replica_brokers(planner->image, &old_brokers);
    struct rewriter rewriter = {
        .planner = planner,
        .builder = kl_image_builder_new(NULL),
        .brokers = planner->restore->options->brokers,
        .error = error,
    };
    if (rewriter.brokers.count == 0) {
        rewriter.brokers = (struct kl_broker_ids){ old_brokers.ids.items, old_brokers.ids.count };
    }
    rewriter.directories =
        KL_ARENA_ARRAY(&planner->restore->arena, struct kl_uuid, rewriter.brokers.count);
    for (size_t i = 0; i < rewriter.brokers.count; i++) {
        rewriter.directories[i] = kl_uuid_random();
    }
    const enum kl_status status = rewrite(&rewriter);
    if (status == KL_OK) {
        *image = kl_image_builder_draft(rewriter.builder);
    }
    kl_image_builder_free(rewriter.builder);
    kl_arena_fini(&rewriter.scratch);
    KL_VEC_FINI(&old_brokers.ids);
    return status;
}
