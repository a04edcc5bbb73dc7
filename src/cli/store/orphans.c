/* Compares the store with __remote_log_metadata and the topics. The store is listed first. A copy
 * is recorded before it is uploaded, so every listed segment of this cluster is then on record. */
#include "store/orphans.h"

#include "client/metadata_search.h"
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
    struct kl_map by_name;         /* The segments, by name_of. */
    struct kl_map topic_ids;       /* The first segment of each topic, by the topic's id. */
    struct kl_map existing_topics; /* By id. */
    int64_t record_count;          /* Of the partition that is being read. */
};

/* A key under the prefix "a-b-" also parses under "a-", as one of a topic whose name starts with
 * "b-". A copy of the store has the same ids there, so the id alone does not identify a segment. */
static struct kl_bytes name_of(const struct kl_remote_segment *segment, struct kl_arena *arena)
{
    return kl_str_bytes(kl_arena_format(arena, "%.*s/%s", KL_STR_ARG(segment->topic),
                                        kl_uuid_format(segment->id).text));
}

static struct stored_segment *find_segment(const struct search *search,
                                           const struct kl_remote_segment *segment)
{
    struct kl_arena scratch = { 0 };
    struct stored_segment *stored = kl_map_get(&search->by_name, name_of(segment, &scratch));
    kl_arena_fini(&scratch);
    return stored;
}

static void add_object(void *arg, const struct kl_object_info *object)
{
    struct search *search = arg;
    struct kl_arena *arena = search->cli->arena;
    struct kl_remote_segment segment;
    enum kl_remote_object ignored;
    if (!kl_remote_key_parse(kl_str_from(object->key + search->prefix_size), &segment, &ignored)) {
        return;
    }
    struct stored_segment *stored = find_segment(search, &segment);
    if (!stored) {
        segment.topic = kl_arena_str(arena, segment.topic);
        stored = KL_ARENA_NEW(arena, struct stored_segment);
        stored->orphan.segment = segment;
        KL_VEC_PUSH(&search->segments, stored);
        kl_map_put(&search->by_name, name_of(&segment, arena), stored);
        if (!kl_map_get(&search->topic_ids, KL_BYTES_OF(segment.topic_id))) {
            kl_map_put(&search->topic_ids, KL_BYTES_OF(stored->orphan.segment.topic_id), stored);
        }
    }
    stored->orphan.size_bytes += object->size;
}

static bool apply_record(void *arg, const struct kl_record *value)
{
    struct search *search = arg;
    search->record_count++;
    struct kl_segment_record record;
    struct kl_error error;
    const enum kl_status status =
        kl_segment_record_decode(value->value, search->cli->arena, &record, &error);
    /* The brokers skip a malformed record too, but may know a type that this program does not. */
    if (status == KL_UNSUPPORTED) {
        kl_cli_die(search->cli, KL_EXIT_FAILED, "cannot read " KL_REMOTE_METADATA_TOPIC ": %s",
                   error.message);
    }
    struct stored_segment *stored = status == KL_OK ? find_segment(search, &record.segment) : NULL;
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
    const struct kl_str label =
        topic->name.size > 0
            ? topic->name
            : kl_arena_format(cli->arena, "%s", kl_uuid_format(topic->topic_id).text);
    if (topic->error_code != KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION &&
        topic->error_code != KL_WIRE_UNKNOWN_TOPIC_ID &&
        !kl_cli_succeeded(cli, topic->error_code, KL_STR_NULL, "cannot describe topic %.*s",
                          KL_STR_ARG(label))) {
        kl_cli_exit(cli);
    }
    return topic->error_code == KL_WIRE_NONE;
}

/* Returns whether retention or compaction has removed records of __remote_log_metadata. */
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
        search->record_count = 0;
        int64_t offset = starts[i];
        while (offset < ends[i]) {
            struct kl_arena scratch = { 0 };
            cli->arena = &scratch;
            fetch(search, topic, &topic->partitions.items[i], &offset);
            cli->arena = lasting;
            kl_arena_fini(&scratch);
        }
        lacks_records |= search->record_count < offset;
    }
    return lacks_records;
}

/* A leader that is cut off from the controller does not know that it has been replaced, and lacks
 * the latest copies. Exits the process if a broker knows a later leader than the one that was read.
 */
static void require_current_leaders(struct kl_cli *cli, const struct kl_metadata_response *cluster,
                                    const struct kl_metadata_response_topic *replayed)
{
    struct kl_metadata_request request = kl_metadata_request_defaults;
    request.allow_auto_topic_creation = false;
    kl_metadata_request_topic_push(cli->arena, &request.topics)->name = replayed->name;
    KL_EACH(broker, cluster->brokers) {
        const struct kl_metadata_response_topic *topic = kl_metadata_response_find_topic(
            kl_admin_ask(cli->admin, broker->node_id, &kl_metadata_schema, &request),
            replayed->name);
        KL_EACH(read, replayed->partitions) {
            const struct kl_metadata_response_partition *known =
                kl_metadata_response_find_partition(topic, read->partition_index);
            if (known && known->leader_epoch > read->leader_epoch) {
                kl_cli_die(cli, KL_EXIT_FAILED,
                           "broker %d knows a later leader epoch of " KL_REMOTE_METADATA_TOPIC
                           ":%d, so its latest records may not have been read; try again, with "
                           "that broker as the bootstrap server",
                           broker->node_id, read->partition_index);
            }
        }
    }
}

/* Every broker is asked, because one may not yet know a new topic. The request lists the ids,
 * because one for all topics would silently leave out those that the user may not describe. */
static void find_topics(struct search *search, const struct kl_metadata_response *cluster)
{
    struct kl_cli *cli = search->cli;
    struct kl_metadata_request request = kl_metadata_request_defaults;
    request.allow_auto_topic_creation = false;
    KL_MAP_EACH(struct stored_segment, stored, &search->topic_ids) {
        struct kl_metadata_request_topic *topic =
            kl_metadata_request_topic_push(cli->arena, &request.topics);
        topic->topic_id = stored->orphan.segment.topic_id;
        topic->name = KL_STR_NULL;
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

/* Returns false if the cluster uses the segment or will delete it by itself, or if its key belongs
 * to a longer prefix. */
static bool classify(const struct search *search, struct stored_segment *stored)
{
    struct kl_orphan *orphan = &stored->orphan;
    const struct kl_metadata_response_topic *topic =
        kl_map_get(&search->existing_topics, KL_BYTES_OF(orphan->segment.topic_id));
    if (topic && !kl_str_equal(topic->name, orphan->segment.topic)) {
        return false;
    }
    if (stored->is_deleted) {
        orphan->kind = KL_ORPHAN_DELETED;
    } else if (topic) {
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
    /* A broker that does not know that topic yet would make every segment look unlisted. */
    orphans.lacks_records = true;
    KL_EACH(topic, cluster->topics) {
        if (exists(cli, topic)) {
            orphans.lacks_records = replay(&search, topic);
            require_current_leaders(cli, cluster, topic);
        }
    }
    find_topics(&search, cluster);
    KL_EACH(stored, search.segments) {
        if (classify(&search, *stored)) {
            KL_VEC_PUSH(&orphans.list, (*stored)->orphan);
        }
    }
    kl_map_fini(&search.existing_topics);
    kl_map_fini(&search.topic_ids);
    kl_map_fini(&search.by_name);
    KL_VEC_FINI(&search.segments);
    return orphans;
}
