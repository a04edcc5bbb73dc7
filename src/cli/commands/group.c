/* `klamm group`: lists, describes and deletes groups, and shows their lag. */
#include "commands/group_state.h"
#include "klamm/base/map.h"
#include "klamm/protocol/messages/delete_groups.h"
#include "klamm/protocol/messages/list_groups.h"
#include "output.h"

/* The end offsets are read once this many rows wait for them. That takes few requests, and still
 * comes soon after the committed offsets were read. */
#define ROWS_PER_LOOKUP 1000

/* One line of the table of lag. */
struct position {
    struct kl_str group;
    struct kl_named_partition partition;
    int64_t committed;
    /* For a share group, which can finish records beyond its offset, the broker's figure. */
    const int64_t *lag;
    const struct kl_member_description *owner;
    size_t owner_count;
};

struct lag_table {
    json_t *rows;
    int64_t total;
    KL_VEC(const struct position *) waiting; /* The lines that lack their end offsets. */
};

static const struct kl_list_groups_response *list_on(struct kl_cli *cli, int32_t broker_id)
{
    const int64_t deadline_ms = kl_admin_deadline_ms(cli->admin);
    const struct kl_list_groups_response *response;
    do {
        response = kl_admin_try(cli->admin, broker_id, &kl_list_groups_schema,
                                &kl_list_groups_request_defaults);
    } while (response && kl_wire_error_is_retriable(response->error_code) &&
             kl_admin_may_retry(cli->admin, deadline_ms));
    return response && kl_cli_succeeded(cli, response->error_code, KL_STR_NULL,
                                        "cannot list the groups of broker %d", broker_id)
               ? response
               : NULL;
}

static json_t *text_or_null(struct kl_str text)
{
    return kl_json_text(text.size > 0 ? text : KL_STR_NULL);
}

/* Adds to rows, and returns the names of the groups that may have offsets. */
static struct kl_str_array list_all(struct kl_cli *cli, json_t *rows)
{
    struct kl_str_array names = { 0 };
    const struct kl_metadata_response *metadata = kl_admin_metadata(cli->admin, &names);
    KL_EACH(broker, metadata->brokers) {
        const struct kl_list_groups_response *response = list_on(cli, broker->node_id);
        for (size_t i = 0; response && i < response->groups.count; i++) {
            const struct kl_list_groups_response_group *group = &response->groups.items[i];
            if (group->protocol_type.size == 0 || kl_str_is(group->protocol_type, "consumer") ||
                kl_str_is(group->protocol_type, "streams") ||
                kl_str_is(group->protocol_type, "share")) {
                *kl_str_push(cli->arena, &names) = group->group_id;
            }
            KL_JSON_PUSH(rows, { "group", kl_json_text(group->group_id) },
                         { "type", text_or_null(group->group_type) },
                         { "state", text_or_null(group->group_state) },
                         { "coordinator", json_integer(broker->node_id) });
        }
    }
    return names;
}

static void list(struct kl_cli *cli)
{
    json_t *rows = json_array();
    list_all(cli, rows);
    kl_output_table(cli, "groups", rows, 1, "There are no groups.");
}

static bool read_existing(struct kl_cli *cli, struct kl_str name,
                          struct kl_group_description *group)
{
    return kl_group_description_read(cli, name, group) &&
           kl_cli_succeeded(cli, group->exists ? KL_WIRE_NONE : KL_WIRE_GROUP_ID_NOT_FOUND,
                            KL_STR_NULL, "group %.*s", KL_STR_ARG(name));
}

/* Formats an assignment like ["orders:0,1", "prices:2"], which is how other commands accept
 * partitions. */
static json_t *assignment_of(const struct kl_member_description *member)
{
    json_t *topics = json_array();
    struct kl_buf text = { 0 };
    KL_EACH(partition, member->partitions) {
        if (text.size == 0) {
            kl_buf_printf(&text, "%s:%d", partition->topic.data, partition->index);
        } else {
            kl_buf_printf(&text, ",%d", partition->index);
        }
        if (partition + 1 == member->partitions.items + member->partitions.count ||
            !kl_str_equal(partition[1].topic, partition->topic)) {
            json_array_append_new(topics, kl_json_text(kl_buf_str(&text)));
            text.size = 0;
        }
    }
    kl_buf_fini(&text);
    return topics;
}

static void describe(struct kl_cli *cli)
{
    struct kl_group_description group;
    if (!read_existing(cli, cli->operands.items[0], &group)) {
        return;
    }
    kl_output_key_values(cli, KL_JSON_OBJECT({ "group", kl_json_text(cli->operands.items[0]) },
                                             { "type", json_string(group.type) },
                                             { "state", kl_json_text(group.state) },
                                             { "assignor", kl_json_text(group.assignor) }));
    json_t *rows = json_array();
    KL_EACH(member, group.members) {
        KL_JSON_PUSH(rows, { "member", kl_json_text(member->id) },
                     { "instance", kl_json_text(member->instance_id) },
                     { "client", kl_json_text(member->client_id) },
                     { "host", kl_json_text(member->host) },
                     { "partitions", assignment_of(member) });
    }
    kl_output_table(cli, "members", rows, 1, "It has no members.");
}

static struct position *position_of(struct kl_arena *arena, struct kl_map *positions,
                                    struct kl_named_partition partition)
{
    const struct kl_bytes key =
        kl_str_bytes(kl_partition_label(arena, partition.topic, partition.index));
    struct position *position = kl_map_get(positions, key);
    if (!position) {
        position = KL_ARENA_NEW(arena, struct position);
        *position = (struct position){ .partition = partition, .committed = -1 };
        kl_map_put(positions, key, position);
    }
    return position;
}

/* The end offset for each waiting line. Several groups may read one partition. */
static const int64_t *read_ends(struct kl_cli *cli, const struct lag_table *table)
{
    struct kl_named_partition_array distinct = { 0 };
    struct kl_map places = { 0 };
    size_t *place_of = KL_ARENA_ARRAY(cli->arena, size_t, table->waiting.count);
    for (size_t i = 0; i < table->waiting.count; i++) {
        const struct kl_named_partition partition = table->waiting.items[i]->partition;
        const struct kl_bytes key =
            kl_str_bytes(kl_partition_label(cli->arena, partition.topic, partition.index));
        const size_t *earlier = kl_map_put(&places, key, &place_of[i]);
        place_of[i] = earlier ? *earlier : distinct.count;
        if (!earlier) {
            *kl_named_partition_push(cli->arena, &distinct) = partition;
        }
    }
    kl_map_fini(&places);
    const int64_t *distinct_ends = kl_partitions_offsets(cli, distinct, KL_LATEST_OFFSET);
    int64_t *ends = KL_ARENA_ARRAY(cli->arena, int64_t, table->waiting.count);
    for (size_t i = 0; i < table->waiting.count; i++) {
        ends[i] = distinct_ends[place_of[i]];
    }
    return ends;
}

static void add_waiting_rows(struct kl_cli *cli, struct lag_table *table)
{
    const int64_t *ends = read_ends(cli, table);
    for (size_t i = 0; i < table->waiting.count; i++) {
        const struct position *position = table->waiting.items[i];
        const int64_t end = ends[i];
        const int64_t behind =
            end < 0 || position->committed < 0 ? -1 : KL_MAX(end - position->committed, 0);
        const int64_t lag = position->lag ? *position->lag : behind;
        const struct kl_member_description *owner =
            position->owner_count == 1 ? position->owner : NULL;
        table->total += KL_MAX(lag, 0);
        KL_JSON_PUSH(table->rows, { "group", kl_json_text(position->group) },
                     { "topic", kl_json_text(position->partition.topic) },
                     { "partition", json_integer(position->partition.index) },
                     { "committed", kl_json_integer_or_null(position->committed) },
                     { "end_offset", kl_json_integer_or_null(end) },
                     { "lag", kl_json_integer_or_null(lag) },
                     { "client", kl_json_text(owner ? owner->client_id : KL_STR_NULL) },
                     { "host", kl_json_text(owner ? owner->host : KL_STR_NULL) });
    }
    table->waiting.count = 0;
}

static void measure_group(struct kl_cli *cli, struct kl_str name, struct lag_table *table)
{
    struct kl_group_description group;
    struct kl_committed_offsets seen;
    const bool is_named = cli->operands.count > 0;
    if (!(is_named ? read_existing : kl_group_description_read)(cli, name, &group) ||
        !kl_committed_offsets_read(cli, name, &group, &seen)) {
        return;
    }
    struct kl_map positions = { 0 };
    for (size_t i = 0; i < seen.partitions.count; i++) {
        struct position *position = position_of(cli->arena, &positions, seen.partitions.items[i]);
        position->committed = seen.offsets.items[i];
        position->lag = group.is_share ? &seen.lags.items[i] : NULL;
    }
    KL_EACH(member, group.members) {
        KL_EACH(partition, member->partitions) {
            struct position *position = position_of(cli->arena, &positions, *partition);
            position->owner = member;
            position->owner_count++;
        }
    }
    KL_MAP_EACH(struct position, position, &positions) {
        position->group = name;
        KL_VEC_PUSH(&table->waiting, position);
    }
    kl_map_fini(&positions);
}

static void lag(struct kl_cli *cli)
{
    json_t *rows = json_array();
    const struct kl_str_array names = cli->operands.count > 0 ? cli->operands : list_all(cli, rows);
    json_array_clear(rows);
    struct lag_table table = { .rows = rows };
    struct kl_map seen = { 0 };
    for (size_t i = 0; i < names.count; i++) {
        if (!kl_map_put(&seen, kl_str_bytes(names.items[i]), &names.items[i])) {
            measure_group(cli, names.items[i], &table);
        }
        if (table.waiting.count >= (i + 1 < names.count ? ROWS_PER_LOOKUP : 1)) {
            add_waiting_rows(cli, &table);
        }
    }
    kl_map_fini(&seen);
    KL_VEC_FINI(&table.waiting);
    const bool has_rows = json_array_size(rows) > 0;
    kl_output_table(cli, "partitions", rows, 3, "No offsets have been committed.");
    if (has_rows || cli->document) {
        kl_output_key_values(cli, KL_JSON_OBJECT({ "total_lag", json_integer(table.total) }));
    }
}

static void delete_groups(struct kl_cli *cli)
{
    KL_EACH(name, cli->operands) {
        struct kl_delete_groups_request request = kl_delete_groups_request_defaults;
        *kl_str_push(cli->arena, &request.groups_names) = *name;
        const struct kl_delete_groups_response *response =
            kl_admin_ask_coordinator(cli->admin, *name, &kl_delete_groups_schema, &request);
        for (size_t i = 0; response && i < response->results.count; i++) {
            const struct kl_delete_groups_response_result *result = &response->results.items[i];
            if (kl_cli_succeeded(cli, result->error_code, result->error_message,
                                 "cannot delete group %s", name->data)) {
                kl_output_done(cli, "deleted", kl_json_text(*name), "Deleted group %s.",
                               name->data);
            }
        }
    }
}

const struct kl_command kl_group_commands[] = {
    {
        .name = "group list",
        .summary = "Lists the groups of every type.",
        .examples = { "group list" },
        .run = list,
    },
    {
        .name = "group describe",
        .operands = "GROUP",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Shows a group's members and their partitions.",
        .examples = { "group describe billing" },
        .run = describe,
    },
    {
        .name = "group lag",
        .operands = "[GROUP]...",
        .max_operands = KL_ANY_NUMBER,
        .summary = "Shows how far groups are behind.",
        .details = "Lag is the high watermark minus the committed offset or, for a share group, "
                   "the records that it has not finished. Without a name, every group is shown.",
        .examples = { "group lag billing", "group lag --json" },
        .run = lag,
    },
    {
        .name = "group delete",
        .operands = "GROUP...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Deletes idle groups, with their offsets.",
        .examples = { "group delete audit" },
        .run = delete_groups,
    },
    { 0 },
};
