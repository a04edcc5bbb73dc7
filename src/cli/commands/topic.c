/* `klamm topic`: lists, describes, creates, grows and deletes topics. */
#include "client/replica_sizes.h"
#include "klamm/protocol/messages/create_partitions.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/delete_topics.h"
#include "output.h"

static void list(struct kl_cli *cli)
{
    json_t *rows = json_array();
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, NULL);
    struct kl_partition_size **sizes = kl_partition_sizes(cli, metadata);
    KL_EACH(topic, metadata->topics) {
        if (topic->is_internal && !kl_cli_has(cli, "all")) {
            continue;
        }
        size_t replicas = 0;
        size_t lagging = 0;
        size_t offline = 0;
        struct kl_partition_size total = { 0 };
        const struct kl_partition_size *size = sizes[topic - metadata->topics.items];
        KL_EACH(partition, topic->partitions) {
            kl_partition_size_add(&total, *size++);
            replicas = KL_MAX(replicas, partition->replica_nodes.count);
            lagging += partition->isr_nodes.count < partition->replica_nodes.count;
            offline += partition->leader_id < 0;
        }
        KL_JSON_PUSH(rows, { "topic", kl_json_text(topic->name) },
                     { "partitions", kl_json_count(topic->partitions.count) },
                     { "replicas", kl_json_count(replicas) },
                     { "under_replicated", kl_json_count(lagging) },
                     { "offline", kl_json_count(offline) },
                     { "size_bytes", kl_json_integer_or_null(total.leader_bytes) },
                     { "disk_bytes", kl_json_integer_or_null(total.disk_bytes) });
    }
    kl_output_table(cli, "topics", rows, 1, "There are no topics. Try `klamm topic create NAME`.");
}

static bool is_any_tiered(const struct kl_metadata_response *metadata,
                          struct kl_partition_size **sizes)
{
    for (size_t i = 0; i < metadata->topics.count; i++) {
        for (size_t j = 0; j < metadata->topics.items[i].partitions.count; j++) {
            if (sizes[i][j].remote_bytes >= 0) {
                return true;
            }
        }
    }
    return false;
}

static void describe(struct kl_cli *cli)
{
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &cli->operands);
    struct kl_named_partition_array partitions = { 0 };
    KL_EACH(topic, metadata->topics) {
        kl_cli_succeeded(cli, topic->error_code, KL_STR_NULL, "topic %.*s",
                         KL_STR_ARG(topic->name));
        KL_EACH(partition, topic->partitions) {
            *kl_named_partition_push(cli->arena, &partitions) =
                (struct kl_named_partition){ kl_arena_str(cli->arena, topic->name),
                                             partition->partition_index };
        }
    }
    const int64_t *starts = kl_partitions_offsets(cli, partitions, KL_EARLIEST_OFFSET);
    const int64_t *ends = kl_partitions_offsets(cli, partitions, KL_LATEST_OFFSET);
    struct kl_partition_size **sizes = kl_partition_sizes(cli, metadata);
    const bool shows_tiers = is_any_tiered(metadata, sizes);
    json_t *rows = json_array();
    KL_EACH(topic, metadata->topics) {
        const struct kl_partition_size *size = sizes[topic - metadata->topics.items];
        KL_EACH(partition, topic->partitions) {
            const size_t i = json_array_size(rows);
            KL_JSON_PUSH(rows, { "topic", kl_json_text(topic->name) },
                         { "partition", json_integer(partition->partition_index) },
                         { "leader", kl_json_integer_or_null(partition->leader_id) },
                         { "replicas", KL_JSON_IDS(partition->replica_nodes) },
                         { "in_sync", KL_JSON_IDS(partition->isr_nodes) },
                         { "start_offset", kl_json_integer_or_null(starts[i]) },
                         { "end_offset", kl_json_integer_or_null(ends[i]) },
                         { "size_bytes", kl_json_integer_or_null(size->leader_bytes) });
            if (shows_tiers) {
                json_t *row = json_array_get(rows, i);
                json_object_set_new(row, "remote_bytes",
                                    kl_json_integer_or_null(size->remote_bytes));
                json_object_set_new(row, "backlog_bytes",
                                    kl_json_integer_or_null(size->backlog_bytes));
            }
            size++;
        }
    }
    kl_output_table(cli, "partitions", rows, 2, NULL);
}

/* Waits until a broker shows the new partition count. The controller answers before the brokers
 * have seen the change, and the user's next command goes to a broker. */
static void await_partition_count(struct kl_cli *cli, struct kl_str name, size_t count)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    const struct kl_str_array names = { .items = &name, .count = 1 };
    const struct kl_metadata_response *seen;
    do {
        seen = kl_admin_metadata(cli->admin, &names);
    } while (seen->topics.count == 1 && seen->topics.items[0].partitions.count != count &&
             seen->topics.items[0].error_code != KL_WIRE_TOPIC_AUTHORIZATION_FAILED &&
             kl_admin_may_retry(cli->admin, deadline_ms));
}

static struct kl_create_topics_request creation_request(struct kl_cli *cli)
{
    struct kl_create_topics_request_topic pattern = kl_create_topics_request_topic_defaults;
    pattern.num_partitions = (int32_t)kl_cli_number_option(cli, "partitions", 1, INT32_MAX, -1);
    pattern.replication_factor = (int16_t)kl_cli_number_option(cli, "replicas", 1, INT16_MAX, -1);
    const struct kl_str_array settings = kl_cli_values(cli, "config");
    KL_EACH(setting, settings) {
        struct kl_create_topics_request_config *config =
            kl_create_topics_request_config_push(cli->arena, &pattern.configs);
        kl_cli_split_setting(cli, *setting, &config->name, &config->value);
    }
    struct kl_create_topics_request request = kl_create_topics_request_defaults;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    KL_EACH(name, cli->operands) {
        pattern.name = *name;
        *kl_create_topics_request_topic_push(cli->arena, &request.topics) = pattern;
    }
    return request;
}

static void create(struct kl_cli *cli)
{
    const struct kl_create_topics_request request = creation_request(cli);
    const struct kl_create_topics_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_create_topics_schema, &request);
    KL_EACH(topic, response->topics) {
        if (topic->error_code == KL_WIRE_TOPIC_ALREADY_EXISTS && kl_cli_has(cli, "if-absent")) {
            kl_output_done(cli, "existing", kl_json_text(topic->name), "Topic %.*s exists already.",
                           KL_STR_ARG(topic->name));
        } else if (kl_cli_succeeded(cli, topic->error_code, topic->error_message,
                                    "cannot create topic %.*s", KL_STR_ARG(topic->name))) {
            if (topic->num_partitions > 0) {
                await_partition_count(cli, topic->name, (size_t)topic->num_partitions);
            }
            kl_output_done(cli, "created", kl_json_text(topic->name), "Created topic %.*s.",
                           KL_STR_ARG(topic->name));
        }
    }
}

static void grow(struct kl_cli *cli)
{
    struct kl_create_partitions_request request = kl_create_partitions_request_defaults;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    struct kl_create_partitions_request_topic *topic =
        kl_create_partitions_request_topic_push(cli->arena, &request.topics);
    topic->name = cli->operands.items[0];
    topic->count = (int32_t)kl_cli_number_option(cli, "partitions", 1, INT32_MAX, 0);
    topic->assignments.is_null = true;
    const struct kl_create_partitions_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_create_partitions_schema, &request);
    KL_EACH(result, response->results) {
        if (kl_cli_succeeded(cli, result->error_code, result->error_message, "cannot grow topic %s",
                             topic->name.data)) {
            await_partition_count(cli, topic->name, (size_t)topic->count);
            kl_output_done(cli, "grown", kl_json_text(topic->name), "Topic %s has %d partitions.",
                           topic->name.data, topic->count);
        }
    }
}

static void delete_topics(struct kl_cli *cli)
{
    struct kl_delete_topics_request request = kl_delete_topics_request_defaults;
    request.topic_names = cli->operands;
    request.timeout_ms = kl_admin_timeout_ms(cli->admin);
    const struct kl_delete_topics_response *response =
        kl_admin_ask(cli->admin, KL_ANY_BROKER, &kl_delete_topics_schema, &request);
    KL_EACH(topic, response->responses) {
        if (kl_cli_succeeded(cli, topic->error_code, topic->error_message,
                             "cannot delete topic %.*s", KL_STR_ARG(topic->name))) {
            await_partition_count(cli, topic->name, 0);
            kl_output_done(cli, "deleted", kl_json_text(topic->name), "Deleted topic %.*s.",
                           KL_STR_ARG(topic->name));
        }
    }
}

const struct kl_command kl_topic_commands[] = {
    {
        .name = "topic list",
        .summary = "Lists the topics, with their health and size.",
        .details = "SIZE is what the leaders hold, and DISK what all the running replicas hold. "
                   "Sizes need the Describe permission on the cluster.",
        .options = { { "all", NULL, "Include the internal topics." } },
        .examples = { "topic list" },
        .run = list,
    },
    {
        .name = "topic describe",
        .operands = "TOPIC...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Shows each partition's leader, replicas, offsets and size.",
        .examples = { "topic describe orders" },
        .run = describe,
    },
    {
        .name = "topic create",
        .operands = "TOPIC...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Creates topics.",
        .options = {
            { "partitions", "N", "The default is the cluster's num.partitions." },
            { "replicas", "N", "The default is the cluster's default.replication.factor." },
            { "config", "key=value", "A setting of the topic. May be repeated.", .is_repeatable = true },
            { "if-absent", NULL, "Leave a topic that exists as it is, and succeed." },
        },
        .examples = { "topic create orders --partitions 6 --replicas 3",
                      "topic create prices --config cleanup.policy=compact" },
        .run = create,
    },
    {
        .name = "topic grow",
        .operands = "TOPIC",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Adds partitions to a topic.",
        .details = "Producers will then send most keys to another partition than before.",
        .options = { { "partitions", "N", "The new total number of partitions.", .is_required = true } },
        .examples = { "topic grow orders --partitions 12" },
        .run = grow,
    },
    {
        .name = "topic delete",
        .operands = "TOPIC...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Deletes topics and their records, for good.",
        .details = "A name is never taken as a pattern.",
        .examples = { "topic delete prices" },
        .run = delete_topics,
    },
    { 0 },
};
