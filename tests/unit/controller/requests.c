/* Builds and sends the requests of the fixture's simulated brokers and clients. */
#include "fixture.h"
#include "klamm/metadata/balancer.h"
#include "klamm/protocol/messages/alter_partition_reassignments.h"
#include "klamm/protocol/messages/elect_leaders.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"
#include "klamm/protocol/messages/update_features.h"

void fixture_replace_disks(int32_t id)
{
    fixture.brokers[id].directories[0] = kl_uuid_random();
    fixture.brokers[id].directories[1] = kl_uuid_random();
}

struct kl_broker_registration_request fixture_registration(int32_t id, bool was_clean)
{
    struct fixture_broker *broker = &fixture.brokers[id];
    struct kl_broker_registration_request request = {
        .broker_id = id,
        .cluster_id = KL_STR("cluster"),
        .incarnation_id = kl_uuid_random(),
        .rack = kl_str_from(broker->rack),
        .log_dirs = { broker->directories, broker->directory_count },
        .previous_broker_epoch = was_clean ? broker->epoch : -1,
    };
    /* Processes that use the same disks hold the same lock, so their incarnation ids have the same
     * prefix. */
    memcpy(request.incarnation_id.bytes, broker->directories[0].bytes, KL_INCARNATION_LOCK_BYTES);
    for (size_t i = 0; i < kl_feature_count; i++) {
        const struct kl_feature *feature = &kl_features[i];
        if (!broker->is_java || !kl_str_is(KL_FEATURE_KLAMM, feature->name)) {
            *kl_broker_registration_request_feature_push(&fixture.arena, &request.features) =
                (struct kl_broker_registration_request_feature){ kl_str_from(feature->name),
                                                                 feature->min_level,
                                                                 feature->max_level };
        }
    }
    if (broker->has_balancer) {
        *kl_broker_registration_request_feature_push(&fixture.arena, &request.features) =
            (struct kl_broker_registration_request_feature){ KL_FEATURE_BALANCER, 0, 1 };
    }
    if (broker->reports_log_ends) {
        *kl_broker_registration_request_feature_push(&fixture.arena, &request.features) =
            (struct kl_broker_registration_request_feature){ KL_FEATURE_LOG_END_REPORTS, 0, 1 };
    }
    return request;
}

int16_t fixture_register(int32_t id, bool was_clean)
{
    const struct kl_broker_registration_request request = fixture_registration(id, was_clean);
    const struct kl_broker_registration_response *reply =
        fixture_submit_and_commit(&kl_decide_broker_registration, &request);
    if (!reply->error_code) {
        fixture.brokers[id].epoch = reply->broker_epoch;
    }
    return reply->error_code;
}

struct kl_broker_heartbeat_request fixture_heartbeat_request(int32_t id)
{
    return (struct kl_broker_heartbeat_request){ .broker_id = id,
                                                 .broker_epoch = fixture.brokers[id].epoch,
                                                 .current_metadata_offset =
                                                     fixture.committed_offset - 1 };
}

struct kl_broker_heartbeat_response *fixture_send_heartbeat(int32_t id)
{
    const struct kl_broker_heartbeat_request request = fixture_heartbeat_request(id);
    return fixture_submit_and_commit(&kl_decide_broker_heartbeat, &request);
}

void fixture_fence(int32_t id)
{
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(id);
    request.want_fence = true;
    const struct kl_broker_heartbeat_response *reply =
        fixture_submit_and_commit(&kl_decide_broker_heartbeat, &request);
    ck_assert(!reply->error_code && reply->is_fenced);
}

void fixture_restart(int32_t id, bool was_clean)
{
    ck_assert_error(fixture_register(id, was_clean), NONE);
    ck_assert(!fixture_send_heartbeat(id)->is_fenced);
}

struct kl_create_topics_request_topic fixture_topic(const char *name, int32_t partition_count,
                                                    int16_t factor, const char *configs)
{
    struct kl_create_topics_request_topic topic = { kl_str_from(name), partition_count, factor };
    struct kl_str rest = *configs ? kl_str_from(configs) : KL_STR_NULL;
    for (struct kl_str pair; kl_str_split(&rest, ' ', &pair);) {
        struct kl_create_topics_request_config *config =
            kl_create_topics_request_config_push(&fixture.arena, &topic.configs);
        kl_str_split(&pair, '=', &config->name);
        config->value = pair;
    }
    return topic;
}

struct kl_create_topics_response_topic *fixture_create(struct kl_create_topics_request_topic topic)
{
    const struct kl_create_topics_response *reply = fixture_submit_and_commit(
        &kl_decide_create_topics, &(struct kl_create_topics_request){ .topics = { &topic, 1 } });
    return reply->topics.items;
}

void fixture_create_on(struct kl_i32_array replicas, const char *configs)
{
    struct kl_create_topics_request_topic topic = fixture_topic("t", -1, -1, configs);
    kl_create_topics_request_assignment_push(&fixture.arena, &topic.assignments)->broker_ids =
        replicas;
    ck_assert_error(fixture_create(topic)->error_code, NONE);
}

int16_t fixture_configure(int8_t resource_type, const char *resource, const char *key,
                          const char *value)
{
    struct kl_incremental_alter_configs_request_config change = { kl_str_from(key), value ? 0 : 1,
                                                                  kl_str_from(value) };
    struct kl_incremental_alter_configs_request_resource edit = { resource_type,
                                                                  kl_str_from(resource),
                                                                  { &change, 1 } };
    const struct kl_incremental_alter_configs_response *reply = fixture_submit_and_commit(
        &kl_decide_incremental_alter_configs,
        &(struct kl_incremental_alter_configs_request){ .resources = { &edit, 1 } });
    return reply->responses.items[0].error_code;
}

struct kl_alter_partition_request fixture_isr_request(const struct kl_topic_image *topic,
                                                      const struct kl_partition_image *partition,
                                                      struct kl_i32_array isr)
{
    struct kl_alter_partition_request request = { partition->leader,
                                                  fixture.brokers[partition->leader].epoch };
    struct kl_alter_partition_request_topic *entry =
        kl_alter_partition_request_topic_push(&fixture.arena, &request.topics);
    entry->topic_id = topic->id;
    struct kl_alter_partition_request_partition *ask =
        kl_alter_partition_request_partition_push(&fixture.arena, &entry->partitions);
    ask->partition_index = partition->index;
    ask->leader_epoch = partition->leader_epoch;
    ask->partition_epoch = partition->partition_epoch;
    KL_EACH(id, isr) {
        *kl_alter_partition_request_broker_push(&fixture.arena, &ask->new_isr_with_epochs) =
            (struct kl_alter_partition_request_broker){ *id, fixture.brokers[*id].epoch };
    }
    return request;
}

int16_t fixture_send_isr(const struct kl_alter_partition_request *request)
{
    const struct kl_alter_partition_response *reply =
        fixture_submit_and_commit(&kl_decide_alter_partition, request);
    return reply->error_code ? reply->error_code
                             : reply->topics.items[0].partitions.items[0].error_code;
}

const struct kl_partition_image *fixture_partition(void)
{
    return kl_topic_image_partition(kl_image_topic(fixture_committed_image(), KL_STR("t")), 0);
}

int16_t fixture_set_isr(struct kl_i32_array isr)
{
    const struct kl_alter_partition_request request = fixture_isr_request(
        kl_image_topic(fixture_committed_image(), KL_STR("t")), fixture_partition(), isr);
    return fixture_send_isr(&request);
}

int16_t fixture_reassign(struct kl_i32_array replicas)
{
    struct kl_alter_partition_reassignments_request_partition ask = { 0, replicas };
    struct kl_alter_partition_reassignments_request_topic topic = { KL_STR("t"), { &ask, 1 } };
    const struct kl_alter_partition_reassignments_request request = {
        .allow_replication_factor_change = true, .topics = { &topic, 1 }
    };
    const struct kl_alter_partition_reassignments_response *reply =
        fixture_submit_and_commit(&kl_decide_alter_partition_reassignments, &request);
    return reply->responses.items[0].partitions.items[0].error_code;
}

int16_t fixture_elect_leader(bool is_unclean)
{
    struct kl_elect_leaders_request_topic topic = { KL_STR("t"), IDS(0) };
    const struct kl_elect_leaders_response *reply = fixture_submit_and_commit(
        &kl_decide_elect_leaders,
        &(struct kl_elect_leaders_request){ (int8_t)is_unclean, { &topic, 1 } });
    return reply->replica_election_results.items[0].partition_result.items[0].error_code;
}

int16_t fixture_set_feature(const char *name, int16_t level, bool is_downgrade)
{
    struct kl_update_features_request_update update = { kl_str_from(name), level,
                                                        .upgrade_type = is_downgrade ? 2 : 1 };
    const struct kl_update_features_response *reply = fixture_submit_and_commit(
        &kl_decide_update_features,
        &(struct kl_update_features_request){ .feature_updates = { &update, 1 } });
    return reply->error_code;
}

static void print_ids(struct kl_buf *out, const char *label, struct kl_broker_ids ids)
{
    for (size_t i = 0; i < ids.count; i++) {
        kl_buf_printf(out, "%s%d", i == 0 ? label : ",", ids.items[i]);
    }
}

const char *fixture_state(void)
{
    const struct kl_partition_image *partition = fixture_partition();
    struct kl_buf text = { 0 };
    kl_buf_printf(&text, "leader=%d", partition->leader);
    print_ids(&text, " isr=", partition->isr);
    print_ids(&text, " elr=", partition->elr);
    print_ids(&text, " last=", partition->last_known_elr);
    if (kl_partition_image_is_reassigning(partition)) {
        print_ids(&text, " replicas=", partition->replicas);
        print_ids(&text, " adding=", partition->adding);
        print_ids(&text, " removing=", partition->removing);
    }
    kl_buf_printf(&text, "%s",
                  partition->leader_recovery == KL_LEADER_RECOVERING ? " recovering" : "");
    const char *state = kl_arena_str(&fixture.arena, kl_buf_str(&text)).data;
    kl_buf_fini(&text);
    return state;
}
