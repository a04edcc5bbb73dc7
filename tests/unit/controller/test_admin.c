/* Tests replica placement, authorization, configs and features. The integration tests cover the
 * other admin APIs. */
#include "fixture.h"
#include "klamm/config/group.h"
#include "klamm/protocol/messages/alter_configs.h"
#include "klamm/protocol/messages/controller_registration.h"
#include "klamm/protocol/messages/create_partitions.h"
#include "klamm/protocol/messages/delete_topics.h"

static void set_up(void)
{
    fixture_open_cluster("", "aabbcc");
}

struct spread {
    int leaders[FIXTURE_MAX_BROKERS];
    int replicas[FIXTURE_MAX_BROKERS];
    int heirs_of_first[FIXTURE_MAX_BROKERS];
    int fewest_racks;
};

static struct spread spread_of(const char *name)
{
    struct spread spread = { .fewest_racks = FIXTURE_MAX_BROKERS };
    KL_TREE_EACH(struct kl_partition_image, partition,
                 &kl_image_topic(fixture_live_image(), kl_str_from(name))->partitions) {
        unsigned racks = 0;
        KL_EACH(id, partition->replicas) {
            spread.replicas[*id]++;
            racks |= 1U << (fixture.brokers[*id].rack[0] - 'a');
        }
        spread.leaders[partition->replicas.items[0]]++;
        spread.heirs_of_first[partition->replicas.items[1]] += partition->leader == 1;
        spread.fewest_racks = KL_MIN(spread.fewest_racks, __builtin_popcount(racks));
    }
    return spread;
}

static int16_t grow(const char *name, int32_t count)
{
    struct kl_create_partitions_request_topic topic = { kl_str_from(name),
                                                        count,
                                                        { .is_null = true } };
    const struct kl_create_partitions_response *reply = fixture_submit_and_commit(
        &kl_decide_create_partitions,
        &(struct kl_create_partitions_request){ .topics = { &topic, 1 } });
    return reply->results.items[0].error_code;
}

static const struct kl_delete_topics_response_topic *delete_topic(const char *name,
                                                                  struct kl_uuid id)
{
    struct kl_delete_topics_request_topic target = { kl_str_from(name), id };
    const struct kl_delete_topics_response *reply = fixture_submit_and_commit(
        &kl_decide_delete_topics, &(struct kl_delete_topics_request){ .topics = { &target, 1 } });
    return reply->responses.items;
}

START_TEST(replicas_span_the_racks_and_load_the_brokers_evenly)
{
    ck_assert_error(fixture_create(fixture_topic("t", 600, 3, ""))->error_code, NONE);
    const struct spread spread = spread_of("t");
    ck_assert_int_eq(spread.fewest_racks, 3);
    for (int id = 1; id <= 6; id++) {
        ck_assert_int_eq(spread.leaders[id], 100);
        ck_assert_int_eq(spread.replicas[id], 300);
        ck_assert_int_eq(spread.heirs_of_first[id], id <= 2 ? 0 : 25);
    }
}
END_TEST

START_TEST(added_partitions_even_out_the_topic)
{
    ck_assert_error(fixture_create(fixture_topic("t", 1, 2, ""))->error_code, NONE);
    for (int32_t count = 2; count <= 6; count++) {
        ck_assert_error(grow("t", count), NONE);
    }
    for (int id = 1; id <= 6; id++) {
        ck_assert_int_eq(spread_of("t").leaders[id], 1);
    }
    ck_assert_error(grow("t", 6 + KL_MAX_NEW_PARTITIONS + 1), POLICY_VIOLATION);
}
END_TEST

START_TEST(a_broker_that_is_down_is_used_only_to_reach_its_rack_and_never_leads)
{
    fixture_fence(1);
    fixture_fence(5);
    fixture_fence(6);
    ck_assert_error(fixture_create(fixture_topic("t", 30, 3, ""))->error_code, NONE);
    const struct spread spread = spread_of("t");
    ck_assert_int_eq(spread.fewest_racks, 3);
    ck_assert_int_eq(spread.replicas[1] + spread.leaders[5] + spread.leaders[6], 0);
    ck_assert_uint_eq(fixture_partition()->isr.count, 2);

    ck_assert_error(fixture_create(fixture_topic("u", 1, 7, ""))->error_code,
                    INVALID_REPLICATION_FACTOR);
    fixture_advance_clock(3000, "");
    ck_assert_error(fixture_create(fixture_topic("u", 1, 1, ""))->error_code,
                    INVALID_REPLICATION_FACTOR);
}
END_TEST

START_TEST(names_collide_exactly_when_they_differ_only_in_dots_and_underscores)
{
    struct kl_rng rng = unit_rng();
    for (int round = 0; round < 600; round++) {
        char name[8] = "x";
        for (size_t i = 1, size = 2 + kl_rng_below(&rng, 5); i < size; i++) {
            name[i] = "._-a"[kl_rng_below(&rng, 4)];
        }
        enum kl_wire_error expected = KL_WIRE_NONE;
        KL_TREE_EACH(struct kl_topic_image, topic, &fixture_live_image()->topics) {
            bool is_alike = topic->name.size == strlen(name);
            for (size_t i = 0; is_alike && name[i]; i++) {
                is_alike = name[i] == topic->name.data[i] ||
                           (strchr("._", name[i]) && strchr("._", topic->name.data[i]));
            }
            if (is_alike) {
                expected = kl_str_is(topic->name, name) ? KL_WIRE_TOPIC_ALREADY_EXISTS
                                                        : KL_WIRE_INVALID_TOPIC_EXCEPTION;
            }
        }
        ck_assert_int_eq(fixture_create(fixture_topic(name, 1, 1, ""))->error_code, expected);
    }
}
END_TEST

/* arg is the set of ACL operations that are allowed on every topic. Nothing is allowed on other
 * resources. */
static bool may_on_topics(void *arg, enum kl_acl_operation operation, enum kl_resource_type type,
                          struct kl_str name, bool is_denial_logged)
{
    (void)name;
    (void)is_denial_logged;
    return type == KL_RESOURCE_TOPIC && (*(unsigned *)arg & 1U << operation);
}

START_TEST(a_client_learns_nothing_of_topics_that_it_may_not_describe)
{
    unsigned allowed = 1U << KL_ACL_CREATE;
    fixture.permissions = (struct kl_permissions){ .may = may_on_topics, .arg = &allowed };
    const struct kl_create_topics_response_topic *created =
        fixture_create(fixture_topic("t", 1, 1, ""));
    ck_assert_error(created->error_code, NONE);
    ck_assert_error(created->topic_config_error_code, TOPIC_AUTHORIZATION_FAILED);
    ck_assert_uint_eq(created->configs.count, 0);

    allowed = 0;
    const struct kl_uuid no_id = { { 0 } };
    ck_assert_error(fixture_create(fixture_topic("t", 1, 1, ""))->error_code,
                    TOPIC_AUTHORIZATION_FAILED);
    ck_assert_error(grow("absent", 2), TOPIC_AUTHORIZATION_FAILED);
    ck_assert_error(fixture_configure(KL_IMAGE_TOPIC_CONFIG, "absent", "retention.ms", "1"),
                    TOPIC_AUTHORIZATION_FAILED);
    ck_assert_error(fixture_configure(KL_IMAGE_BROKER_CONFIG, "", "log.retention.ms", "1"),
                    CLUSTER_AUTHORIZATION_FAILED);
    ck_assert_error(delete_topic("absent", no_id)->error_code, TOPIC_AUTHORIZATION_FAILED);
    ck_assert_error(delete_topic(NULL, created->topic_id)->error_code, TOPIC_AUTHORIZATION_FAILED);
    ck_assert_ptr_null(delete_topic(NULL, created->topic_id)->name.data);

    allowed = 1U << KL_ACL_DESCRIBE;
    ck_assert_error(delete_topic("absent", no_id)->error_code, UNKNOWN_TOPIC_OR_PARTITION);
    ck_assert_error(delete_topic("t", no_id)->error_code, TOPIC_AUTHORIZATION_FAILED);
    ck_assert_text(delete_topic(NULL, created->topic_id)->name, "t");
    allowed |= 1U << KL_ACL_DELETE;
    ck_assert_error(delete_topic("t", no_id)->error_code, NONE);
}
END_TEST

static bool spend(void *arg, int32_t count)
{
    return (*(int32_t *)arg -= count) >= 0;
}

START_TEST(a_quota_stops_partitions_from_being_created_or_deleted)
{
    int32_t left = 5;
    fixture.permissions = (struct kl_permissions){ .may_change_partitions = spend, .arg = &left };
    const struct kl_uuid id = fixture_create(fixture_topic("t", 3, 1, ""))->topic_id;
    ck_assert_error(grow("t", 5), NONE);
    ck_assert_error(grow("t", 6), THROTTLING_QUOTA_EXCEEDED);
    ck_assert_error(fixture_create(fixture_topic("u", 1, 1, ""))->error_code,
                    THROTTLING_QUOTA_EXCEEDED);
    ck_assert_error(delete_topic(NULL, id)->error_code, THROTTLING_QUOTA_EXCEEDED);
    ck_assert_uint_eq(fixture_live_image()->partition_counts.total, 5);
}
END_TEST

START_TEST(min_isr_is_cluster_wide_while_eligible_leader_replicas_are_on)
{
    const int8_t broker = KL_IMAGE_BROKER_CONFIG;
    ck_assert_error(fixture_configure(broker, "1", "min.insync.replicas", "2"), INVALID_CONFIG);
    ck_assert_error(fixture_configure(broker, "1", "klamm.min.insync.racks", "2"), INVALID_CONFIG);
    ck_assert_error(fixture_configure(broker, "", "min.insync.replicas", NULL), INVALID_CONFIG);
    ck_assert_error(fixture_configure(broker, "", "min.insync.replicas", "0"), INVALID_CONFIG);
    ck_assert_error(fixture_configure(broker, "", "klamm.min.insync.racks", "2"), NONE);
    ck_assert_error(fixture_configure(broker, "", "klamm.min.insync.racks", NULL), NONE);

    ck_assert_error(fixture_set_feature("eligible.leader.replicas.version", 0, true), NONE);
    ck_assert_error(fixture_configure(broker, "1", "min.insync.replicas", "2"), NONE);
    ck_assert_error(fixture_configure(broker, "", "min.insync.replicas", NULL), NONE);
    ck_assert_error(fixture_set_feature("eligible.leader.replicas.version", 1, false), NONE);
    ck_assert_ptr_null(kl_image_broker_config(fixture_live_image(), 1));
    ck_assert_text(kl_config_image_get(kl_image_broker_config(fixture_live_image(), -1),
                                       KL_STR("min.insync.replicas")),
                   "1");
}
END_TEST

START_TEST(a_broker_value_is_written_again_and_a_topic_value_is_not)
{
    fixture_create_on(IDS(1), "retention.ms=5");
    const int64_t end_offset = fixture.end_offset;
    ck_assert_error(fixture_configure(KL_IMAGE_TOPIC_CONFIG, "t", "retention.ms", "5"), NONE);
    ck_assert_int_eq(fixture.end_offset, end_offset);
    ck_assert_error(fixture_configure(KL_IMAGE_BROKER_CONFIG, "1", "some.key", "5"), NONE);
    ck_assert_error(fixture_configure(KL_IMAGE_BROKER_CONFIG, "1", "some.key", "5"), NONE);
    ck_assert_int_eq(fixture.end_offset, end_offset + 2);

    ck_assert_error(fixture_configure(KL_IMAGE_BROKER_CONFIG, "01", "some.key", "5"),
                    INVALID_REQUEST);
    ck_assert_error(fixture_configure(KL_IMAGE_BROKER_CONFIG, "77", "some.key", "5"),
                    BROKER_ID_NOT_REGISTERED);
    ck_assert_error(
        fixture_configure(KL_IMAGE_BROKER_CONFIG, "1", "klamm.preferred.leader.rack", "a"),
        INVALID_CONFIG);
    ck_assert_error(fixture_configure(99, "x", "some.key", "5"), INVALID_REQUEST);
}
END_TEST

START_TEST(a_groups_configs_are_checked_and_stored)
{
    const char *key = "consumer.session.timeout.ms";
    ck_assert_error(fixture_configure(KL_GROUP_CONFIG, "g", key, "50000"), NONE);
    ck_assert_error(fixture_configure(KL_GROUP_CONFIG, "g", key, "1"), INVALID_CONFIG);
    ck_assert_error(fixture_configure(KL_GROUP_CONFIG, "g", "retention.ms", "1"), INVALID_CONFIG);
    ck_assert_error(fixture_configure(KL_GROUP_CONFIG, "", key, "50000"), INVALID_REQUEST);
    unsigned allowed = 1U << KL_ACL_ALTER_CONFIGS;
    fixture.permissions = (struct kl_permissions){ .may = may_on_topics, .arg = &allowed };
    ck_assert_error(fixture_configure(KL_GROUP_CONFIG, "g", key, NULL), GROUP_AUTHORIZATION_FAILED);
    ck_assert_text(kl_config_image_get(
                       kl_image_config(fixture_committed_image(), KL_GROUP_CONFIG, KL_STR("g")),
                       kl_str_from(key)),
                   "50000");
}
END_TEST

START_TEST(legacy_alter_configs_replaces_all_of_a_resources_configs)
{
    fixture_create_on(IDS(1), "retention.ms=5 retention.bytes=6");
    struct kl_alter_configs_request_config config = { KL_STR("retention.bytes"), KL_STR("7") };
    struct kl_alter_configs_request_resource resource = { KL_IMAGE_TOPIC_CONFIG,
                                                          KL_STR("t"),
                                                          { &config, 1 } };
    const struct kl_alter_configs_response *reply = fixture_submit_and_commit(
        &kl_decide_alter_configs,
        &(struct kl_alter_configs_request){ .resources = { &resource, 1 } });
    ck_assert_error(reply->responses.items[0].error_code, NONE);
    const struct kl_config_image *stored =
        kl_image_config(fixture_committed_image(), KL_IMAGE_TOPIC_CONFIG, KL_STR("t"));
    ck_assert_uint_eq(stored->entries.count, 1);
    ck_assert_text(kl_config_image_get(stored, config.name), "7");
}
END_TEST

START_TEST(a_feature_moves_only_to_a_level_that_every_node_can_take)
{
    ck_assert_error(fixture_set_feature("metadata.version", 28, false), INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_feature("metadata.version", 22, true), INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_feature("metadata.version", KL_METADATA_MAX + 1, false),
                    INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_feature("share.version", 3, false), INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_feature("klamm.version", 1, false), INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_feature("metadata.version", 26, true), NONE);

    struct kl_broker_registration_request older = fixture_registration(7, false);
    older.features.items[0].max_supported_version = 27;
    fixture_submit_and_commit(&kl_decide_broker_registration, &older);
    ck_assert_error(fixture_set_feature("metadata.version", 28, false), INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_feature("metadata.version", 27, false), NONE);
    ck_assert_int_eq(fixture_committed_image()->metadata_version, 27);
}
END_TEST

static void register_controller(int32_t id, int16_t max_metadata_version)
{
    struct kl_controller_registration_request_feature range = { KL_FEATURE_METADATA,
                                                                KL_METADATA_MIN,
                                                                max_metadata_version };
    const struct kl_controller_registration_response *reply = fixture_submit_and_commit(
        &kl_decide_controller_registration, &(struct kl_controller_registration_request){
                                                .controller_id = id, .features = { &range, 1 } });
    ck_assert_error(reply->error_code, NONE);
}

START_TEST(a_feature_waits_for_every_voter_and_for_no_former_one)
{
    fixture_close();
    fixture_open(
        "node.id=1\nprocess.roles=controller\nlisteners=C://:1\ncontroller.listener.names=C\n"
        "controller.quorum.voters=1@a:1,2@b:1,3@c:1\n");
    register_controller(2, 29);
    register_controller(20, 21);
    ck_assert_error(fixture_set_feature("metadata.version", 26, true), INVALID_UPDATE_VERSION);
    register_controller(3, 28);
    ck_assert_error(fixture_set_feature("metadata.version", 26, true), NONE);
    ck_assert_error(fixture_set_feature("metadata.version", 29, false), INVALID_UPDATE_VERSION);
}
END_TEST

UNIT_CASE(admin, tc)
{
    tcase_add_checked_fixture(tc, set_up, fixture_close);
    tcase_add_test(tc, replicas_span_the_racks_and_load_the_brokers_evenly);
    tcase_add_test(tc, added_partitions_even_out_the_topic);
    tcase_add_test(tc, a_broker_that_is_down_is_used_only_to_reach_its_rack_and_never_leads);
    tcase_add_test(tc, names_collide_exactly_when_they_differ_only_in_dots_and_underscores);
    tcase_add_test(tc, a_client_learns_nothing_of_topics_that_it_may_not_describe);
    tcase_add_test(tc, a_quota_stops_partitions_from_being_created_or_deleted);
    tcase_add_test(tc, min_isr_is_cluster_wide_while_eligible_leader_replicas_are_on);
    tcase_add_test(tc, a_broker_value_is_written_again_and_a_topic_value_is_not);
    tcase_add_test(tc, a_groups_configs_are_checked_and_stored);
    tcase_add_test(tc, legacy_alter_configs_replaces_all_of_a_resources_configs);
    tcase_add_test(tc, a_feature_waits_for_every_voter_and_for_no_former_one);
    tcase_add_test(tc, a_feature_moves_only_to_a_level_that_every_node_can_take);
}
