/* Builds the responses of the mock controller and of mock broker 2. */
#include "mock_peers.h"

#include "fuzz.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/metadata/snapshot.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/add_partitions_to_txn.h"
#include "klamm/protocol/messages/allocate_producer_ids.h"
#include "klamm/protocol/messages/alter_partition.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/broker_heartbeat.h"
#include "klamm/protocol/messages/broker_registration.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/describe_cluster.h"
#include "klamm/protocol/messages/describe_quorum.h"
#include "klamm/protocol/messages/envelope.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/fetch_snapshot.h"
#include "klamm/protocol/messages/list_offsets.h"
#include "klamm/protocol/messages/write_txn_markers.h"
#include "klamm/record/builder.h"
#include "message_generator.h"

#define CONTROLLER_ID 9
#define EPOCH 1
#define WALL_MS 1700000000000

/* The log start and end offsets of partition a-0 on its leader, broker 2. */
#define LOG_START 5
#define LOG_END 8

struct fuzz_peers {
    struct kl_arena *arena;
    struct kl_bytes_array log; /* The metadata log: one single-record batch per offset. */
    struct kl_bytes snapshot;
    int64_t snapshot_end;
    bool is_fenced;
};

static int64_t log_end(const struct fuzz_peers *peers)
{
    return (int64_t)peers->log.count;
}

static struct kl_bytes keep(struct fuzz_peers *peers, struct kl_buf *buf)
{
    const struct kl_bytes bytes = kl_arena_bytes(peers->arena, kl_buf_bytes(buf));
    kl_buf_fini(buf);
    return bytes;
}

static void commit(struct fuzz_peers *peers, const struct kl_schema *schema, const void *record)
{
    struct kl_buf encoded = { 0 };
    struct kl_buf batch = { 0 };
    const bool fits = kl_metadata_record_encode(&encoded, schema, KL_METADATA_DEFAULT, record);
    KL_ASSERT(fits);
    const struct kl_bytes value = keep(peers, &encoded);
    kl_metadata_write_batch(&batch, (struct kl_position){ log_end(peers), EPOCH }, WALL_MS, &value,
                            1);
    *kl_bytes_push(peers->arena, &peers->log) = keep(peers, &batch);
}

/* Returns the broker's epoch. */
static int64_t add_broker(struct fuzz_peers *peers, int32_t id, struct kl_uuid incarnation_id,
                          struct kl_uuid_array log_dirs)
{
    struct kl_register_broker_record record = kl_register_broker_record_defaults;
    record.broker_id = id;
    record.incarnation_id = incarnation_id;
    record.broker_epoch = log_end(peers);
    record.fenced = id == 1;
    record.log_dirs = log_dirs;
    *kl_register_broker_record_endpoint_push(peers->arena, &record.end_points) =
        (struct kl_register_broker_record_endpoint){ KL_STR("PLAINTEXT"), KL_STR("127.0.0.1"), 1 };
    commit(peers, &kl_register_broker_record_schema, &record);
    return record.broker_epoch;
}

/* Adds a topic with two partitions. With a replica_count of 2, the broker that does not lead a
 * partition is also a replica, outside the ISR. */
static void add_topic(struct fuzz_peers *peers, struct kl_str name, struct kl_uuid id,
                      const int32_t leaders[static 2], size_t replica_count)
{
    commit(peers, &kl_topic_record_schema, &(struct kl_topic_record){ name, id });
    for (int32_t index = 0; index < 2; index++) {
        const int32_t replicas[] = { leaders[index], 3 - leaders[index] };
        struct kl_partition_record record = kl_partition_record_defaults;
        record.partition_id = index;
        record.topic_id = id;
        record.replicas = kl_i32_array_of(replicas, replica_count);
        record.isr = kl_i32_array_of(replicas, 1);
        record.directories = kl_uuid_array(peers->arena, replica_count);
        record.leader = leaders[index];
        record.leader_epoch = record.partition_epoch = 0;
        commit(peers, &kl_partition_record_schema, &record);
    }
}

static void take_snapshot(struct fuzz_peers *peers)
{
    struct kl_loader *loader = kl_loader_new();
    struct kl_error error;
    KL_EACH(batch, peers->log) {
        struct kl_bytes rest = *batch;
        FUZZ_MUST(kl_loader_apply(loader, &rest, INT64_MAX, &error), error);
    }
    struct kl_capture capture = kl_loader_capture(loader);
    struct kl_buf contents = { 0 };
    kl_metadata_write_snapshot(&contents, &capture);
    peers->snapshot = keep(peers, &contents);
    peers->snapshot_end = log_end(peers);
    kl_capture_fini(&capture);
    kl_loader_free(loader);
}

struct fuzz_peers *fuzz_peers_new(struct kl_arena *arena)
{
    struct fuzz_peers *peers = KL_ARENA_NEW(arena, struct fuzz_peers);
    *peers = (struct fuzz_peers){ .arena = arena, .is_fenced = true };
    commit(peers, &kl_feature_level_record_schema,
           &(struct kl_feature_level_record){ KL_FEATURE_METADATA, KL_METADATA_DEFAULT });
    add_broker(peers, 2, FUZZ_TOPIC_ID(2), (struct kl_uuid_array){ 0 });
    add_topic(peers, KL_STR("a"), FUZZ_TOPIC_ID(0), (int32_t[]){ 2, 1 }, 2);
    take_snapshot(peers);
    add_topic(peers, KL_STR("__transaction_state"), FUZZ_TOPIC_ID(1), (int32_t[]){ 1, 2 }, 1);
    return peers;
}

static void list_apis(struct fuzz_peers *peers, struct kl_api_versions_response *response)
{
    for (int16_t key = 0; key < INT8_MAX; key++) {
        const struct kl_api_schema *api = kl_api_schema_find(key);
        if (api) {
            *kl_api_versions_response_api_key_push(peers->arena, &response->api_keys) =
                (struct kl_api_versions_response_api_key){ key, api->versions.min,
                                                           api->versions.max };
        }
    }
}

static void describe_cluster(struct kl_describe_cluster_response *response)
{
    response->cluster_id = KL_STR("cluster");
    response->controller_id = CONTROLLER_ID;
}

static void describe_quorum(struct fuzz_peers *peers, struct kl_describe_quorum_response *response)
{
    struct kl_describe_quorum_response_topic *topic =
        kl_describe_quorum_response_topic_push(peers->arena, &response->topics);
    topic->topic_name = KL_STR("__cluster_metadata");
    struct kl_describe_quorum_response_partition *quorum =
        kl_describe_quorum_response_partition_push(peers->arena, &topic->partitions);
    quorum->leader_id = CONTROLLER_ID;
    quorum->leader_epoch = EPOCH;
    quorum->high_watermark = log_end(peers);
    struct kl_describe_quorum_response_replica *voter =
        kl_describe_quorum_response_replica_push(peers->arena, &quorum->current_voters);
    voter->replica_id = CONTROLLER_ID;
    voter->log_end_offset = log_end(peers);
    voter->last_fetch_timestamp = voter->last_caught_up_timestamp = WALL_MS;
}

/* read_metadata and read_records return whether the Fetch can be answered without waiting. */
static bool read_metadata(struct fuzz_peers *peers, const struct kl_fetch_request_partition *wanted,
                          struct kl_fetch_response_partition *answer)
{
    answer->current_leader = (struct kl_fetch_response_current_leader){ CONTROLLER_ID, EPOCH };
    answer->high_watermark = log_end(peers);
    if (wanted->fetch_offset < peers->snapshot_end) {
        answer->snapshot_id = (struct kl_fetch_response_snapshot_id){ peers->snapshot_end, EPOCH };
        return true;
    }
    struct kl_buf batches = { 0 };
    for (int64_t offset = wanted->fetch_offset; offset < log_end(peers); offset++) {
        kl_buf_append(&batches, peers->log.items[offset].data, peers->log.items[offset].size);
    }
    answer->records.bytes = keep(peers, &batches);
    return answer->records.bytes.size > 0 || wanted->high_watermark < log_end(peers);
}

static bool read_records(struct fuzz_peers *peers, const struct kl_fetch_request_partition *wanted,
                         struct kl_fetch_response_partition *answer)
{
    answer->log_start_offset = LOG_START;
    answer->high_watermark = LOG_END;
    if (wanted->fetch_offset < LOG_START) {
        answer->error_code = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (wanted->fetch_offset < LOG_END) {
        struct kl_batch_header header = kl_batch_header_empty();
        header.base_offset = wanted->fetch_offset;
        header.leader_epoch = 0;
        struct kl_buf batch = { 0 };
        struct kl_batch_builder builder;
        kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
        kl_batch_builder_append(&builder, WALL_MS, KL_BYTES_NULL, KL_BYTES_EMPTY);
        kl_batch_builder_finish(&builder);
        answer->records.bytes = keep(peers, &batch);
    }
    return wanted->fetch_offset < LOG_END;
}

bool fuzz_is_metadata_fetch(const struct kl_api_schema *api, const void *request)
{
    const struct kl_fetch_request *fetch = request;
    return api->key == KL_API_FETCH && fetch->topics.count == 1 &&
           kl_uuid_equal(fetch->topics.items[0].topic_id, KL_METADATA_TOPIC_ID);
}

static bool fetch(struct fuzz_peers *peers, const struct kl_fetch_request *request,
                  struct kl_fetch_response *response)
{
    const bool is_metadata = fuzz_is_metadata_fetch(&kl_fetch_schema, request);
    bool is_due = is_metadata && request->max_wait_ms == 0;
    KL_EACH(topic, request->topics) {
        struct kl_fetch_response_topic *answers =
            kl_fetch_response_topic_push(peers->arena, &response->responses);
        answers->topic_id = topic->topic_id;
        KL_EACH(wanted, topic->partitions) {
            struct kl_fetch_response_partition *answer =
                kl_fetch_response_partition_push(peers->arena, &answers->partitions);
            answer->partition_index = wanted->partition;
            is_due |= (is_metadata ? read_metadata : read_records)(peers, wanted, answer);
        }
    }
    return is_due;
}

/* Returns the snapshot in two chunks: its first byte, and then the rest. */
static void fetch_snapshot(struct fuzz_peers *peers,
                           const struct kl_fetch_snapshot_request *request,
                           struct kl_fetch_snapshot_response *response)
{
    const struct kl_bytes whole = peers->snapshot;
    const size_t position =
        KL_MIN((size_t)request->topics.items[0].partitions.items[0].position, whole.size);
    struct kl_fetch_snapshot_response_topic *topic =
        kl_fetch_snapshot_response_topic_push(peers->arena, &response->topics);
    struct kl_fetch_snapshot_response_partition *piece =
        kl_fetch_snapshot_response_partition_push(peers->arena, &topic->partitions);
    piece->size = (int64_t)whole.size;
    piece->position = (int64_t)position;
    piece->unaligned_records.bytes =
        (struct kl_bytes){ whole.data + position, position == 0 ? 1 : whole.size - position };
}

static void register_broker(struct fuzz_peers *peers,
                            const struct kl_broker_registration_request *request,
                            struct kl_broker_registration_response *response)
{
    peers->is_fenced = true;
    response->broker_epoch = add_broker(peers, 1, request->incarnation_id, request->log_dirs);
}

static void answer_heartbeat(struct fuzz_peers *peers,
                             const struct kl_broker_heartbeat_request *request,
                             struct kl_broker_heartbeat_response *response)
{
    response->is_caught_up = true;
    response->is_fenced = request->want_fence || request->want_shut_down;
    response->should_shut_down = request->want_shut_down;
    if (response->is_fenced != peers->is_fenced) {
        struct kl_broker_registration_change_record record =
            kl_broker_registration_change_record_defaults;
        record.broker_id = 1;
        record.broker_epoch = request->broker_epoch;
        record.fenced = response->is_fenced ? KL_FLAG_SET : KL_FLAG_CLEAR;
        commit(peers, &kl_broker_registration_change_record_schema, &record);
        peers->is_fenced = response->is_fenced;
    }
}

static void alter_partition(struct fuzz_peers *peers,
                            const struct kl_alter_partition_request *request,
                            struct kl_alter_partition_response *response)
{
    KL_EACH(topic, request->topics) {
        struct kl_alter_partition_response_topic *answers =
            kl_alter_partition_response_topic_push(peers->arena, &response->topics);
        answers->topic_id = topic->topic_id;
        KL_EACH(change, topic->partitions) {
            struct kl_alter_partition_response_partition *answer =
                kl_alter_partition_response_partition_push(peers->arena, &answers->partitions);
            answer->partition_index = change->partition_index;
            answer->leader_id = 1;
            answer->partition_epoch = (int32_t)((uint32_t)change->partition_epoch + 1);
            KL_EACH(member, change->new_isr_with_epochs) {
                *kl_i32_push(peers->arena, &answer->isr) = member->broker_id;
            }
        }
    }
}

static void list_offsets(struct fuzz_peers *peers, const struct kl_list_offsets_request *request,
                         struct kl_list_offsets_response *response)
{
    const bool wants_latest = request->topics.items[0].partitions.items[0].timestamp == -1;
    struct kl_list_offsets_response_topic *topic =
        kl_list_offsets_response_topic_push(peers->arena, &response->topics);
    kl_list_offsets_response_partition_push(peers->arena, &topic->partitions)->offset =
        wants_latest ? LOG_END : LOG_START;
}

static void refuse_topic(struct fuzz_peers *peers, struct kl_create_topics_response *response)
{
    struct kl_create_topics_response_topic *topic =
        kl_create_topics_response_topic_push(peers->arena, &response->topics);
    topic->name = KL_STR("c");
    topic->error_code = KL_WIRE_POLICY_VIOLATION;
}

static void answer_envelope(struct fuzz_peers *peers, const struct kl_envelope_request *request,
                            struct kl_envelope_response *response)
{
    struct kl_decoder decoder = { .rest = request->request_data };
    struct kl_request_header header;
    const bool is_valid = kl_decode_request_header(&decoder, &header);
    KL_ASSERT(is_valid && header.request_api_key == KL_API_CREATE_TOPICS);
    struct kl_create_topics_response inner = kl_create_topics_response_defaults;
    refuse_topic(peers, &inner);
    struct kl_buf out = { 0 };
    kl_encode_response_header(&out, &kl_create_topics_schema, header.request_api_version,
                              header.correlation_id);
    kl_encode_buf(&out, &kl_create_topics_schema.response, header.request_api_version, &inner);
    response->response_data = keep(peers, &out);
}

static void verify_transaction(struct fuzz_peers *peers,
                               struct kl_add_partitions_to_txn_response *response)
{
    struct kl_add_partitions_to_txn_response_transaction *transaction =
        kl_add_partitions_to_txn_response_transaction_push(peers->arena,
                                                           &response->results_by_transaction);
    struct kl_add_partitions_to_txn_response_topic *topic =
        kl_add_partitions_to_txn_response_topic_push(peers->arena, &transaction->topic_results);
    topic->name = KL_STR("a");
    kl_add_partitions_to_txn_response_partition_push(peers->arena, &topic->results_by_partition)
        ->partition_index = 1;
}

static void write_marker(struct fuzz_peers *peers, struct kl_write_txn_markers_response *response)
{
    struct kl_write_txn_markers_response_marker *marker =
        kl_write_txn_markers_response_marker_push(peers->arena, &response->markers);
    struct kl_write_txn_markers_response_topic *topic =
        kl_write_txn_markers_response_topic_push(peers->arena, &marker->topics);
    topic->name = KL_STR("a");
    kl_write_txn_markers_response_partition_push(peers->arena, &topic->partitions)
        ->partition_index = 0;
}

const void *fuzz_peers_answer(struct fuzz_peers *peers, const struct kl_api_schema *api,
                              const void *request)
{
    void *response = kl_message_new(&api->response, peers->arena);
    switch (api->key) {
    case KL_API_FETCH:
        return fetch(peers, request, response) ? response : NULL;
    case KL_API_API_VERSIONS:
        list_apis(peers, response);
        break;
    case KL_API_DESCRIBE_CLUSTER:
        describe_cluster(response);
        break;
    case KL_API_DESCRIBE_QUORUM:
        describe_quorum(peers, response);
        break;
    case KL_API_FETCH_SNAPSHOT:
        fetch_snapshot(peers, request, response);
        break;
    case KL_API_BROKER_REGISTRATION:
        register_broker(peers, request, response);
        break;
    case KL_API_BROKER_HEARTBEAT:
        answer_heartbeat(peers, request, response);
        break;
    case KL_API_ALLOCATE_PRODUCER_IDS:
        ((struct kl_allocate_producer_ids_response *)response)->producer_id_len = 1000;
        break;
    case KL_API_ALTER_PARTITION:
        alter_partition(peers, request, response);
        break;
    case KL_API_LIST_OFFSETS:
        list_offsets(peers, request, response);
        break;
    case KL_API_CREATE_TOPICS:
        refuse_topic(peers, response);
        break;
    case KL_API_ENVELOPE:
        answer_envelope(peers, request, response);
        break;
    case KL_API_ADD_PARTITIONS_TO_TXN:
        verify_transaction(peers, response);
        break;
    case KL_API_WRITE_TXN_MARKERS:
        write_marker(peers, response);
        break;
    default:
        break;
    }
    return response;
}
