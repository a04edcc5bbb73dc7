/* Adds up the brokers' figures for each topic, judges its health, and ranks the topics. */
#include "overview/topics.h"

#include "klamm/base/vec.h"
#include "klamm/config/topic.h"
#include "klamm/metadata/properties.h"
#include "klamm/protocol/topic_name.h"

/* A sum over the brokers, which is unknown until one of them contributes. */
struct figure {
    bool is_known;
    double value;
};

struct topic {
    const struct kl_topic_image *image;
    size_t offline;
    size_t unreachable; /* Their leader does not answer, and has not been replaced. */
    size_t under_min_isr;
    size_t under_replicated; /* Includes those that are under the minimum. */
    struct figure size_bytes;
    struct figure bytes_in;
    struct figure bytes_out;
    struct figure records_in;
};

struct topic_list {
    KL_VEC(struct topic *) rows;
};

static bool is_under_replicated(const struct kl_partition_image *partition)
{
    return partition->leader != KL_NO_LEADER && partition->isr.count < partition->replicas.count;
}

static const struct kl_describe_node_response *report_of(const struct kl_topic_sources *sources,
                                                         int32_t node_id)
{
    return kl_map_get(&sources->reports, KL_BYTES_OF(node_id));
}

static size_t min_isr_of(const struct kl_topic_sources *sources, const struct kl_topic_image *topic)
{
    struct kl_arena arena = { 0 };
    const struct kl_properties overrides = kl_config_image_properties(
        kl_image_config(sources->image, KL_IMAGE_TOPIC_CONFIG, topic->name), &arena);
    const int32_t min_isr = kl_topic_config_resolve(sources->config, overrides).min_insync_replicas;
    kl_arena_fini(&arena);
    return (size_t)min_isr;
}

/* Only a leader knows for certain, since racks and its own settings count too. This stands in for a
 * leader that gave no report. */
static bool seems_under_min_isr(const struct kl_partition_image *partition, size_t min_isr)
{
    return is_under_replicated(partition) && partition->isr.count < min_isr;
}

static void count_partitions(const struct kl_topic_sources *sources, struct topic *topic)
{
    size_t min_isr = 0;
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->image->partitions) {
        topic->offline += partition->leader == KL_NO_LEADER;
        topic->unreachable += kl_broker_ids_contain(sources->unreachable, partition->leader);
        topic->under_replicated += is_under_replicated(partition);
        if (is_under_replicated(partition) && !report_of(sources, partition->leader)) {
            min_isr = min_isr > 0 ? min_isr : min_isr_of(sources, topic->image);
            topic->under_min_isr += seems_under_min_isr(partition, min_isr);
        }
    }
}

static void add_to(struct figure *figure, double value)
{
    if (value >= 0) {
        *figure = (struct figure){ true, figure->value + value };
    }
}

static void add_reports(const struct kl_topic_sources *sources, const struct kl_map *by_id)
{
    KL_MAP_EACH(const struct kl_describe_node_response, report, &sources->reports) {
        KL_EACH(row, report->topics) {
            struct topic *topic = kl_map_get(by_id, KL_BYTES_OF(row->topic_id));
            if (topic) {
                topic->under_min_isr += (size_t)KL_MAX(row->under_min_isr, 0);
                add_to(&topic->size_bytes, (double)row->size_bytes);
                add_to(&topic->bytes_in, row->bytes_in);
                add_to(&topic->bytes_out, row->bytes_out);
                add_to(&topic->records_in, row->records_in);
            }
        }
    }
}

/* Orders two topics by the first of their keys that differs, the greater first, and then by name.
 */
static int compare_keys(const struct topic *a, const struct topic *b, const double (*keys)[2],
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (keys[i][0] != keys[i][1]) {
            return keys[i][0] > keys[i][1] ? -1 : 1;
        }
    }
    return kl_str_compare(a->image->name, b->image->name);
}

static int by_traffic(const void *left, const void *right)
{
    const struct topic *a = *(struct topic *const *)left;
    const struct topic *b = *(struct topic *const *)right;
    const double keys[][2] = {
        { !kl_topic_is_internal(a->image->name), !kl_topic_is_internal(b->image->name) },
        { a->bytes_in.value + a->bytes_out.value, b->bytes_in.value + b->bytes_out.value },
        { a->size_bytes.value, b->size_bytes.value },
    };
    return compare_keys(a, b, keys, KL_COUNT_OF(keys));
}

static bool refuses_writes(const struct topic *topic)
{
    return topic->offline + topic->unreachable + topic->under_min_isr > 0;
}

/* Topics that refuse writes come first, and among equals users' topics before internal ones. */
static int by_severity(const void *left, const void *right)
{
    const struct topic *a = *(struct topic *const *)left;
    const struct topic *b = *(struct topic *const *)right;
    const double keys[][2] = {
        { refuses_writes(a), refuses_writes(b) },
        { !kl_topic_is_internal(a->image->name), !kl_topic_is_internal(b->image->name) },
        { (double)a->offline, (double)b->offline },
        { (double)a->under_min_isr, (double)b->under_min_isr },
        { (double)a->under_replicated, (double)b->under_replicated },
    };
    return compare_keys(a, b, keys, KL_COUNT_OF(keys));
}

static json_t *figure_json(struct figure figure)
{
    json_t *real = figure.is_known ? json_real(figure.value) : NULL;
    return real ? real : json_null();
}

static json_t *topic_json(const struct topic *topic)
{
    const struct kl_topic_image *image = topic->image;
    const struct kl_partition_image *first = kl_topic_image_partition(image, 0);
    return KL_JSON_OBJECT(
        { "name", kl_json_text(image->name) },
        { "is_internal", json_boolean(kl_topic_is_internal(image->name)) },
        { "partitions", kl_json_count(image->partitions.count) },
        { "replicas", kl_json_count(first ? first->replicas.count - first->adding.count : 0) },
        { "offline", kl_json_count(topic->offline) },
        { "unreachable", kl_json_count(topic->unreachable) },
        { "under_min_isr", kl_json_count(topic->under_min_isr) },
        { "under_replicated", kl_json_count(topic->under_replicated) },
        { "size_bytes", figure_json(topic->size_bytes) },
        { "bytes_in", figure_json(topic->bytes_in) },
        { "bytes_out", figure_json(topic->bytes_out) },
        { "records_in", figure_json(topic->records_in) });
}

/* Consumes list. */
static json_t *list_json(struct topic_list *list, int (*compare)(const void *, const void *))
{
    if (list->rows.count > 1) {
        qsort(list->rows.items, list->rows.count, sizeof(struct topic *), compare);
    }
    json_t *rows = json_array();
    for (size_t i = 0; i < KL_MIN(list->rows.count, KL_REPORT_MAX_ROWS); i++) {
        json_array_append_new(rows, topic_json(list->rows.items[i]));
    }
    json_t *json = KL_JSON_OBJECT({ "count", kl_json_count(list->rows.count) }, { "rows", rows });
    KL_VEC_FINI(&list->rows);
    return json;
}

void kl_topics_list(const struct kl_topic_sources *sources, struct kl_str search, json_t *page)
{
    const struct kl_image *image = sources->image;
    struct topic *topics = KL_ARENA_ARRAY(sources->arena, struct topic, image->topics.count);
    struct kl_map by_id = { 0 };
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        struct topic *entry = &topics[by_id.count];
        entry->image = topic;
        count_partitions(sources, entry);
        kl_map_put(&by_id, KL_BYTES_OF(topic->id), entry);
    }
    add_reports(sources, &by_id);

    struct topic_list matching = { 0 };
    struct topic_list unhealthy = { 0 };
    size_t under_min_isr = 0;
    KL_MAP_EACH(struct topic, topic, &by_id) {
        under_min_isr += topic->under_min_isr;
        if (kl_name_matches(topic->image->name, search)) {
            KL_VEC_PUSH(&matching.rows, topic);
        }
        if (refuses_writes(topic) || topic->under_replicated > 0) {
            KL_VEC_PUSH(&unhealthy.rows, topic);
        }
    }
    kl_map_fini(&by_id);
    json_object_set_new(page, "topic_count", kl_json_count(image->topics.count));
    json_object_set_new(page, "partition_count", kl_json_count(image->partition_counts.total));
    json_object_set_new(page, "under_min_isr", kl_json_count(under_min_isr));
    json_object_set_new(page, "topics", list_json(&matching, by_traffic));
    json_object_set_new(page, "unhealthy", list_json(&unhealthy, by_severity));
}

/* Offline partitions come first, then those with the fewest replicas in sync. */
static int by_health(const void *left, const void *right)
{
    const struct kl_partition_image *const both[] = {
        *(const struct kl_partition_image *const *)left,
        *(const struct kl_partition_image *const *)right,
    };
    size_t ranks[2];
    for (size_t i = 0; i < 2; i++) {
        ranks[i] = is_under_replicated(both[i]) ? 1 + both[i]->isr.count : SIZE_MAX;
        ranks[i] = both[i]->leader == KL_NO_LEADER ? 0 : ranks[i];
    }
    if (ranks[0] != ranks[1]) {
        return ranks[0] < ranks[1] ? -1 : 1;
    }
    return both[0]->index - both[1]->index;
}

struct kl_i32_array kl_topics_choose_partitions(const struct kl_image *image, struct kl_str topic,
                                                struct kl_arena *arena)
{
    const struct kl_topic_image *found = topic.data ? kl_image_topic(image, topic) : NULL;
    if (!found) {
        return (struct kl_i32_array){ 0 };
    }
    const struct kl_partition_image **all =
        KL_ARENA_ARRAY(arena, const struct kl_partition_image *, found->partitions.count);
    size_t count = 0;
    KL_TREE_EACH(struct kl_partition_image, partition, &found->partitions) {
        all[count++] = partition;
    }
    qsort(all, count, sizeof(const struct kl_partition_image *), by_health);
    struct kl_i32_array chosen = { .count = KL_MIN(count, KL_REPORT_MAX_DETAILS) };
    chosen.items = KL_ARENA_ARRAY(arena, int32_t, chosen.count);
    for (size_t i = 0; i < chosen.count; i++) {
        chosen.items[i] = all[i]->index;
    }
    return chosen;
}

static json_t *partition_json(const struct kl_topic_sources *sources,
                              const struct kl_partition_image *partition, size_t min_isr)
{
    struct kl_describe_node_response_partition figures = {
        .start_offset = -1,
        .high_watermark = -1,
        .size_bytes = -1,
        .is_under_min_isr = seems_under_min_isr(partition, min_isr),
    };
    const struct kl_describe_node_response *report = report_of(sources, partition->leader);
    for (size_t i = 0; report && i < report->partitions.count; i++) {
        if (report->partitions.items[i].partition_index == partition->index) {
            figures = report->partitions.items[i];
        }
    }
    return KL_JSON_OBJECT(
        { "index", json_integer(partition->index) },
        { "leader", kl_json_integer_or_null(partition->leader) },
        { "replicas", kl_json_ids(partition->replicas.items, partition->replicas.count) },
        { "in_sync", kl_json_ids(partition->isr.items, partition->isr.count) },
        { "is_unreachable",
          json_boolean(kl_broker_ids_contain(sources->unreachable, partition->leader)) },
        { "is_reassigning", json_boolean(kl_partition_image_is_reassigning(partition)) },
        { "is_under_min_isr", json_boolean(figures.is_under_min_isr) },
        { "start_offset", kl_json_integer_or_null(figures.start_offset) },
        { "high_watermark", kl_json_integer_or_null(figures.high_watermark) },
        { "size_bytes", kl_json_integer_or_null(figures.size_bytes) });
}

json_t *kl_topics_describe_partitions(const struct kl_topic_sources *sources, struct kl_str topic,
                                      struct kl_i32_array chosen)
{
    json_t *rows = json_array();
    if (chosen.count > 0) {
        const struct kl_topic_image *image = kl_image_topic(sources->image, topic);
        const size_t min_isr = min_isr_of(sources, image);
        KL_EACH(index, chosen) {
            json_array_append_new(
                rows, partition_json(sources, kl_topic_image_partition(image, *index), min_isr));
        }
    }
    return rows;
}
