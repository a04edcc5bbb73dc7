/* Compares the store with __remote_log_metadata and the topics. The store is listed first. A copy
 * is recorded before it is uploaded, so every listed segment of this cluster is then on record. */
#include "store/orphans.h"

#include "client/partitions.h"
#include "klamm/base/map.h"
#include "klamm/tiering/metadata_record.h"
#include "records/fetched_records.h"

#define MAX_FETCH_BYTES (4 * KL_MIB)

struct stored_segment {
    struct kl_orphan orphan;
    bool is_recorded;
    bool is_deleted;
};

struct search {
    struct kl_cli *cli;
    size_t prefix_size;
    KL_VEC(struct stored_segment *) segments;
    struct kl_map by_id;
    struct kl_str_array topic_names; /* Those in the keys. */
    struct kl_map existing_topics;   /* By id. */
};

static void add_object(void *arg, const struct kl_object_info *object)
{
    struct search *search = arg;
    struct kl_arena *arena = search->cli->arena;
    struct kl_remote_segment segment;
    enum kl_remote_object ignored;
    if (!kl_remote_key_parse(kl_str_from(object->key + search->prefix_size), &segment, &ignored)) {
        return;
    }
    struct stored_segment *stored = kl_map_get(&search->by_id, KL_BYTES_OF(segment.id));
    if (!stored) {
        struct kl_str_array *names = &search->topic_names;
        if (names->count == 0 || !kl_str_equal(names->items[names->count - 1], segment.topic)) {
            *kl_str_push(arena, names) = kl_arena_str(arena, segment.topic);
        }
        segment.topic = names->items[names->count - 1];
        stored = KL_ARENA_NEW(arena, struct stored_segment);
        stored->orphan.segment = segment;
        KL_VEC_PUSH(&search->segments, stored);
        kl_map_put(&search->by_id, KL_BYTES_OF(stored->orphan.segment.id), stored);
    }
    stored->orphan.size_bytes += object->size;
}

static bool apply_record(void *arg, const struct kl_record *value)
{
    const struct search *search = arg;
    struct kl_segment_record record;
    struct kl_error error;
    const enum kl_status status =
        kl_segment_record_decode(value->value, search->cli->arena, &record, &error);
    /* The brokers skip a malformed record too, but may know a type that this program does not. */
    if (status == KL_UNSUPPORTED) {
        kl_cli_die(search->cli, KL_EXIT_FAILED, "cannot read " KL_REMOTE_METADATA_TOPIC ": %s",
                   error.message);
    }
    struct stored_segment *stored =
        status == KL_OK ? kl_map_get(&search->by_id, KL_BYTES_OF(record.segment.id)) : NULL;
    if (stored) {
        stored->is_recorded = true;
        stored->is_deleted |= record.state == KL_SEGMENT_DELETE_FINISHED;
    }
    return true;
}

/* Applies the records of one response, and moves *offset past them. */
static void fetch(struct search *search, const struct kl_metadata_response_topic *topic,
                  const struct kl_metadata_response_partition *partition, int64_t *offset)
{
    struct kl_cli *cli = search->cli;
    struct kl_fetch_request request = kl_fetch_request_defaults;
    request.max_wait_ms = kl_admin_timeout_ms(cli->admin);
    request.min_bytes = 1;
    struct kl_fetch_request_topic *entry = kl_fetch_request_topic_push(cli->arena, &request.topics);
    entry->topic = topic->name;
    entry->topic_id = topic->topic_id;
    struct kl_fetch_request_partition *wanted =
        kl_fetch_request_partition_push(cli->arena, &entry->partitions);
    wanted->partition = partition->partition_index;
    wanted->fetch_offset = *offset;
    wanted->partition_max_bytes = MAX_FETCH_BYTES;

    const struct kl_fetch_response *response =
        kl_admin_ask(cli->admin, partition->leader_id, &kl_fetch_schema, &request);
    const int64_t from = *offset;
    struct kl_error error = { "its leader returned no records" };
    enum kl_status status = KL_OK;
    KL_EACH(answer, response->responses) {
        KL_EACH(result, answer->partitions) {
            status = result->error_code == KL_WIRE_NONE
                         ? kl_fetched_records_visit(result, offset, apply_record, search, &error)
                         : kl_fail(&error, KL_IO, "%s", kl_wire_error_name(result->error_code));
        }
    }
    if (status != KL_OK || *offset == from) {
        kl_cli_die(cli, KL_EXIT_FAILED, "cannot read " KL_REMOTE_METADATA_TOPIC ":%d: %s",
                   partition->partition_index, error.message);
    }
}

/* Exits the process if the topic's metadata has any error but that it does not exist. */
static bool exists(struct kl_cli *cli, const struct kl_metadata_response_topic *topic)
{
    if (topic->error_code != KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION &&
        !kl_cli_succeeded(cli, topic->error_code, KL_STR_NULL, "cannot describe topic %.*s",
                          KL_STR_ARG(topic->name))) {
        kl_cli_exit(cli);
    }
    return topic->error_code == KL_WIRE_NONE;
}

/* Returns whether a partition of __remote_log_metadata has deleted its oldest records. */
static bool replay(struct search *search, const struct kl_metadata_response_topic *topic)
{
    struct kl_cli *cli = search->cli;
    struct kl_named_partition_array names =
        kl_named_partition_array(cli->arena, topic->partitions.count);
    for (size_t i = 0; i < names.count; i++) {
        names.items[i] = (struct kl_named_partition){ KL_STR(KL_REMOTE_METADATA_TOPIC),
                                                      topic->partitions.items[i].partition_index };
    }
    const int64_t *starts = kl_partitions_offsets(cli, names, KL_EARLIEST_OFFSET);
    const int64_t *ends = kl_partitions_offsets(cli, names, KL_LATEST_OFFSET);
    bool lacks_records = false;
    struct kl_arena *lasting = cli->arena;
    for (size_t i = 0; i < names.count; i++) {
        if (starts[i] < 0 || ends[i] < 0) {
            kl_cli_die(cli, KL_EXIT_FAILED, KL_REMOTE_METADATA_TOPIC ":%d is not available",
                       names.items[i].index);
        }
        lacks_records |= starts[i] > 0;
        for (int64_t offset = starts[i]; offset < ends[i];) {
            struct kl_arena scratch = { 0 };
            cli->arena = &scratch;
            fetch(search, topic, &topic->partitions.items[i], &offset);
            cli->arena = lasting;
            kl_arena_fini(&scratch);
        }
    }
    return lacks_records;
}

/* Every broker is asked, because one may not yet know a new topic. The topics are named, because a
 * list of all of them would silently leave out those that the user may not describe. */
static void find_topics(struct search *search, const struct kl_metadata_response *cluster)
{
    struct kl_cli *cli = search->cli;
    struct kl_metadata_request request = kl_metadata_request_defaults;
    request.allow_auto_topic_creation = false;
    KL_EACH(name, search->topic_names) {
        kl_metadata_request_topic_push(cli->arena, &request.topics)->name = *name;
    }
    KL_EACH(broker, cluster->brokers) {
        const struct kl_metadata_response *response =
            kl_admin_ask(cli->admin, broker->node_id, &kl_metadata_schema, &request);
        KL_EACH(topic, response->topics) {
            if (exists(cli, topic)) {
                kl_map_put(&search->existing_topics, KL_BYTES_OF(topic->topic_id), topic);
            }
        }
    }
}

/* Returns false if the cluster uses the segment, or will delete it by itself. */
static bool classify(const struct search *search, struct stored_segment *stored)
{
    struct kl_orphan *orphan = &stored->orphan;
    const bool has_topic =
        kl_map_get(&search->existing_topics, KL_BYTES_OF(orphan->segment.topic_id)) != NULL;
    if (stored->is_deleted) {
        orphan->kind = KL_ORPHAN_DELETED;
    } else if (has_topic) {
        orphan->kind = KL_ORPHAN_UNLISTED;
        return !stored->is_recorded;
    } else {
        orphan->kind = stored->is_recorded ? KL_ORPHAN_MISSING_TOPIC : KL_ORPHAN_UNKNOWN_TOPIC;
    }
    return true;
}

struct kl_orphans kl_orphans_find(struct kl_cli *cli, struct kl_objectstore *store)
{
    const char *prefix = kl_objectstore_key_prefix(store);
    struct search search = { .cli = cli, .prefix_size = strlen(prefix) };
    struct kl_orphans orphans = { 0 };
    struct kl_error error;
    if (kl_objectstore_list(store, prefix, add_object, &search, &error) != KL_OK) {
        kl_cli_die(cli, KL_EXIT_FAILED, "%s", error.message);
    }
    if (search.segments.count == 0) {
        return orphans;
    }
    struct kl_str_array names = { 0 };
    *kl_str_push(cli->arena, &names) = KL_STR(KL_REMOTE_METADATA_TOPIC);
    const struct kl_metadata_response *cluster = kl_admin_metadata(cli->admin, &names);
    bool has_records = false;
    KL_EACH(topic, cluster->topics) {
        has_records = exists(cli, topic);
        orphans.lacks_records = has_records && replay(&search, topic);
    }
    /* A broker that does not know that topic yet would make every segment look unlisted. */
    orphans.lacks_records |= !has_records;
    find_topics(&search, cluster);
    KL_EACH(stored, search.segments) {
        if (classify(&search, *stored)) {
            KL_VEC_PUSH(&orphans.list, (*stored)->orphan);
        }
    }
    kl_map_fini(&search.existing_topics);
    kl_map_fini(&search.by_id);
    KL_VEC_FINI(&search.segments);
    return orphans;
}
