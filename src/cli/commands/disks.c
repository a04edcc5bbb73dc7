/* `klamm cluster disks`: shows how much disk each broker, log directory and replica takes. */
#include "client/admin_client.h"
#include "klamm/protocol/messages/describe_log_dirs.h"
#include "output.h"

struct tables {
    json_t *brokers;
    json_t *directories;
    json_t *replicas; /* NULL without --replicas. */
};

struct usage {
    size_t replica_count;
    int64_t size_bytes;
};

static const char *state_of(const struct kl_describe_log_dirs_response_result *directory)
{
    if (directory->error_code != KL_WIRE_NONE) {
        return "offline";
    }
    if (directory->klamm_is_stalled) {
        return "stalled";
    }
    if (directory->klamm_is_full || directory->usable_bytes == 0) {
        return "full";
    }
    return directory->is_cordoned ? "cordoned" : "ok";
}

static json_t *used_percent(const struct kl_describe_log_dirs_response_result *directory)
{
    const int64_t total = directory->total_bytes;
    if (total <= 0 || directory->usable_bytes < 0) {
        return json_null();
    }
    return json_integer(100 - (int64_t)(100 * (double)directory->usable_bytes / (double)total));
}

static struct usage add_directory(const struct tables *tables, int32_t broker_id,
                                  const struct kl_describe_log_dirs_response_result *directory)
{
    struct usage usage = { 0 };
    KL_EACH(topic, directory->topics) {
        KL_EACH(replica, topic->partitions) {
            usage.replica_count++;
            usage.size_bytes += replica->partition_size;
            if (tables->replicas) {
                KL_JSON_PUSH(tables->replicas, { "broker", json_integer(broker_id) },
                             { "topic", kl_json_text(topic->name) },
                             { "partition", json_integer(replica->partition_index) },
                             { "directory", kl_json_text(directory->log_dir) },
                             { "size_bytes", json_integer(replica->partition_size) },
                             { "moving_in", json_boolean(replica->is_future_key) },
                             { "offset_lag", kl_json_integer_or_null(replica->offset_lag) });
            }
        }
    }
    KL_JSON_PUSH(tables->directories, { "broker", json_integer(broker_id) },
                 { "directory", kl_json_text(directory->log_dir) },
                 { "state", json_string(state_of(directory)) },
                 { "replicas", kl_json_count(usage.replica_count) },
                 { "size_bytes", json_integer(usage.size_bytes) },
                 { "free_bytes", kl_json_integer_or_null(directory->usable_bytes) },
                 { "capacity_bytes", kl_json_integer_or_null(directory->total_bytes) },
                 { "used_percent", used_percent(directory) });
    return usage;
}

static void add_broker(struct kl_cli *cli, const struct tables *tables, int32_t broker_id)
{
    const struct kl_describe_log_dirs_request request = { .topics.is_null = true };
    const struct kl_describe_log_dirs_response *response =
        kl_admin_try(cli->admin, broker_id, &kl_describe_log_dirs_schema, &request);
    if (!response || !kl_cli_succeeded(cli, response->error_code, KL_STR_NULL,
                                       "cannot describe the directories of broker %d", broker_id)) {
        return;
    }
    struct usage total = { 0 };
    KL_EACH(directory, response->results) {
        const struct usage usage = add_directory(tables, broker_id, directory);
        total.replica_count += usage.replica_count;
        total.size_bytes += usage.size_bytes;
    }
    KL_JSON_PUSH(tables->brokers, { "broker", json_integer(broker_id) },
                 { "directories", kl_json_count(response->results.count) },
                 { "replicas", kl_json_count(total.replica_count) },
                 { "size_bytes", json_integer(total.size_bytes) });
}

static void show_disks(struct kl_cli *cli)
{
    const int32_t chosen = (int32_t)kl_cli_number_option(cli, "broker", 0, INT32_MAX, -1);
    const struct tables tables = { json_array(), json_array(),
                                   kl_cli_has(cli, "replicas") ? json_array() : NULL };
    if (chosen >= 0) {
        add_broker(cli, &tables, chosen);
    } else {
        const struct kl_metadata_response *metadata =
            kl_admin_metadata(cli->admin, &(struct kl_str_array){ 0 });
        KL_EACH(broker, metadata->brokers) {
            add_broker(cli, &tables, broker->node_id);
        }
    }
    kl_output_table(cli, "brokers", tables.brokers, 1, NULL);
    kl_output_table(cli, "directories", tables.directories, 2, NULL);
    if (tables.replicas) {
        kl_output_table(cli, "replicas", tables.replicas, 4, NULL);
    }
}

const struct kl_command kl_disk_commands[] = {
    {
        .name = "cluster disks",
        .summary = "Shows the disk use of each running broker and log directory.",
        .details = "SIZE is what the replicas take. FREE, CAPACITY and USED-PERCENT describe the "
                   "whole file system, which directories may share.",
        .options = {
            { "broker", "ID", "Only this broker." },
            { "replicas", NULL, "List each replica too, with its copy if it is moving to another directory." },
        },
        .examples = { "cluster disks", "cluster disks --broker 2 --replicas" },
        .run = show_disks,
    },
    { 0 },
};
