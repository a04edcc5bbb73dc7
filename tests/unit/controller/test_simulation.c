/* Randomized tests. One checks elections against a model of which replicas hold a partition's
 * records. The other checks that the controller's live image equals a replay of its log, under
 * quorum delays and failovers. */
#include "fixture.h"
#include "klamm/protocol/messages/alter_partition_reassignments.h"
#include "klamm/protocol/messages/create_partitions.h"
#include "klamm/protocol/messages/delete_topics.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"

#define BROKER_COUNT 5
#define STEPS 1500

static struct kl_rng rng;

static uint64_t below(uint64_t bound)
{
    return kl_rng_below(&rng, bound);
}

static int32_t any_broker(void)
{
    return 1 + (int32_t)below(BROKER_COUNT);
}

/* Returns a random subset of ids, which has each id with probability 2/3, and always has keep. */
static struct kl_i32_array some_of(struct kl_broker_ids ids, int32_t keep)
{
    struct kl_i32_array chosen = { 0 };
    const size_t start = below(ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        const int32_t id = ids.items[(start + i) % ids.count];
        if (id == keep || below(3) > 0) {
            *kl_i32_push(&fixture.arena, &chosen) = id;
        }
    }
    return chosen;
}

static struct kl_i32_array any_target(void)
{
    return below(3) == 0 ? (struct kl_i32_array){ .is_null = true }
                         : some_of(kl_broker_ids_of(IDS(1, 2, 3, 4, 5)), any_broker());
}

static void open_cluster(int run)
{
    rng = unit_rng();
    rng.state += (uint64_t)run << 32;
    fixture_open_cluster("leader.imbalance.check.interval.seconds=5", "aabbc");
}

static bool is_sound(const struct kl_image *image, const struct kl_partition_image *partition)
{
    bool has_candidate = false;
    KL_EACH(id, partition->replicas) {
        const bool is_active = kl_broker_is_active(kl_image_broker(image, *id));
        const bool in_isr = kl_broker_ids_contain(partition->isr, *id);
        const bool in_elr = kl_broker_ids_contain(partition->elr, *id);
        if (in_isr && (in_elr || (partition->leader != KL_NO_LEADER && !is_active))) {
            return false;
        }
        /* Without an ELR, the ISR of a recovering partition stands for the last known ELR. */
        const bool is_complete =
            in_elr || (in_isr && partition->leader_recovery == KL_LEADER_RECOVERED);
        has_candidate = has_candidate || (is_active && is_complete);
    }
    const struct kl_broker_ids lists[] = { partition->isr, partition->elr,
                                           partition->last_known_elr, partition->adding,
                                           partition->removing };
    for (size_t i = 0; i < KL_COUNT_OF(lists); i++) {
        KL_EACH(id, lists[i]) {
            if (!kl_broker_ids_contain(partition->replicas, *id)) {
                return false;
            }
        }
    }
    return partition->leader == KL_NO_LEADER
               ? !has_candidate
               : kl_broker_ids_contain(partition->isr, partition->leader);
}

/* How much of t-0's log each broker holds, and how much of it has been acknowledged. */
static struct model {
    int64_t held[BROKER_COUNT + 1];
    int64_t acknowledged;
    int32_t min_replicas;
    int32_t min_racks;
    int32_t leader_epoch;
    int clean_elections;
} model;

static void produce(void)
{
    const struct kl_partition_image *partition = fixture_partition();
    unsigned racks = 0;
    KL_EACH(id, partition->isr) {
        racks |= 1U << (fixture.brokers[*id].rack[0] - 'a');
    }
    if (partition->leader == KL_NO_LEADER || __builtin_popcount(racks) < model.min_racks ||
        partition->isr.count < KL_MIN((size_t)model.min_replicas, partition->replicas.count)) {
        return;
    }
    model.acknowledged++;
    KL_EACH(id, partition->isr) {
        model.held[*id] = model.acknowledged;
    }
}

static void change_isr(void)
{
    const struct kl_partition_image *partition = fixture_partition();
    if (partition->leader == KL_NO_LEADER) {
        fixture_elect_leader(below(8) == 0);
        return;
    }
    struct kl_i32_array isr = { 0 };
    const struct kl_i32_array caught_up = some_of(partition->replicas, partition->leader);
    KL_EACH(id, caught_up) {
        if (kl_broker_is_active(kl_image_broker(fixture_committed_image(), *id))) {
            *kl_i32_push(&fixture.arena, &isr) = *id;
            model.held[*id] = model.held[partition->leader];
        }
    }
    const int16_t error = fixture_set_isr(isr);
    ck_assert(error == KL_WIRE_NONE || error == KL_WIRE_NEW_LEADER_ELECTED);
}

/* A crash may remove the end of a replica's log. A partition's only replica loses nothing in this
 * model, because no guarantee would be possible. */
static void crash(int32_t id, bool loses_disk)
{
    if (loses_disk) {
        fixture_lose_leadership();
        fixture_elect();
        fixture_advance_clock(3000, id == 1 ? "23" : id == 2 ? "13" : "12");
        fixture_replace_disks(id);
    }
    if (loses_disk || fixture_partition()->replicas.count > 1) {
        model.held[id] = loses_disk ? 0 : model.held[id] / 2;
    }
    ck_assert_error(fixture_register(id, false), NONE);
}

static void change_setting(const char *key, int32_t *value, int32_t most)
{
    *value = 1 + (int32_t)below((uint64_t)most);
    ck_assert_error(fixture_configure(KL_IMAGE_TOPIC_CONFIG, "t", key,
                                      kl_arena_format(&fixture.arena, "%d", *value).data),
                    NONE);
}

static void inject_fault(void)
{
    const uint64_t choice = below(100);
    if (choice < 25) {
        fixture_send_heartbeat(any_broker());
    } else if (choice < 55) {
        change_isr();
    } else if (choice < 67) {
        fixture_fence(any_broker());
    } else if (choice < 75) {
        ck_assert_error(fixture_register(any_broker(), true), NONE);
    } else if (choice < 82) {
        crash(any_broker(), choice == 81);
    } else if (choice < 88) {
        fixture_reassign(any_target());
    } else if (choice < 91) {
        change_setting("min.insync.replicas", &model.min_replicas, 3);
    } else if (choice < 94) {
        change_setting("klamm.min.insync.racks", &model.min_racks, 2);
    } else if (choice < 97) {
        fixture_configure(KL_IMAGE_TOPIC_CONFIG, "t", "klamm.preferred.leader.rack",
                          below(2) ? "b" : NULL);
    } else {
        fixture_elect_leader(false);
    }
}

static void check_against_model(void)
{
    const struct kl_partition_image *partition = fixture_partition();
    ck_assert_msg(is_sound(fixture_committed_image(), partition), "%s", fixture_state());
    if (partition->leader != KL_NO_LEADER && partition->leader_epoch != model.leader_epoch) {
        /* An unclean election may lose records, and must mark the leader as RECOVERING. */
        const bool is_unclean = partition->leader_recovery == KL_LEADER_RECOVERING;
        model.acknowledged = is_unclean ? KL_MIN(model.acknowledged, model.held[partition->leader])
                                        : model.acknowledged;
        model.clean_elections += !is_unclean;
        model.leader_epoch = partition->leader_epoch;
    }
    for (int32_t id = 1; id <= BROKER_COUNT; id++) {
        if (!kl_broker_ids_contain(partition->replicas, id)) {
            model.held[id] = 0;
        } else if (kl_broker_ids_contain(partition->isr, id) ||
                   kl_broker_ids_contain(partition->elr, id)) {
            ck_assert_msg(model.held[id] >= model.acknowledged, "%d is behind in %s", id,
                          fixture_state());
        }
    }
}

START_TEST(every_replica_that_may_lead_cleanly_holds_all_that_was_acknowledged)
{
    open_cluster(_i);
    model = (struct model){ .min_replicas = 2, .min_racks = 1 };
    fixture_create_on(IDS(1, 3, 5), "min.insync.replicas=2");
    for (int step = 0; step < STEPS; step++) {
        produce();
        inject_fault();
        check_against_model();
    }
    ck_assert_int_gt(model.clean_elections, 10);
    fixture_close();
}
END_TEST

static struct fixture_call *submit_for_broker(void)
{
    const int32_t id = any_broker();
    const struct kl_node_image *broker = kl_image_broker(fixture_live_image(), id);
    fixture.brokers[id].epoch = broker->epoch;
    if (below(5) == 0) {
        const struct kl_broker_registration_request request = fixture_registration(id, below(2));
        return fixture_submit(&kl_decide_broker_registration, &request);
    }
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(id);
    request.want_shut_down = below(20) == 0;
    return fixture_submit(&kl_decide_broker_heartbeat, &request);
}

static struct fixture_call *submit_log_end(const struct kl_topic_image *topic,
                                           const struct kl_partition_image *partition)
{
    const int32_t id = partition->replicas.items[below(partition->replicas.count)];
    struct kl_report_log_ends_request_partition report = {
        .topic_id = topic->id,
        .partition_index = partition->index,
        .leader_epoch = partition->leader_epoch,
        .directory = fixture.brokers[id].directories[0],
        .end_offset = (int64_t)below(3),
    };
    return fixture_submit(
        &kl_decide_report_log_ends,
        &(struct kl_report_log_ends_request){
            id, kl_image_broker(fixture_live_image(), id)->epoch, { &report, 1 } });
}

static struct fixture_call *submit_for_partition(const struct kl_topic_image *topic)
{
    const struct kl_partition_image *partition =
        kl_topic_image_partition(topic, (int32_t)below(topic->partitions.count));
    if (partition->leader == KL_NO_LEADER && below(3) > 0) {
        return submit_log_end(topic, partition);
    }
    if (partition->leader != KL_NO_LEADER && below(3) > 0) {
        const struct kl_alter_partition_request request =
            fixture_isr_request(topic, partition, some_of(partition->replicas, partition->leader));
        return fixture_submit(&kl_decide_alter_partition, &request);
    }
    struct kl_alter_partition_reassignments_request_partition ask = { partition->index,
                                                                      any_target() };
    struct kl_alter_partition_reassignments_request_topic entry = { topic->name, { &ask, 1 } };
    return fixture_submit(
        &kl_decide_alter_partition_reassignments,
        &(struct kl_alter_partition_reassignments_request){ 0, true, { &entry, 1 } });
}

static struct fixture_call *submit_config_change(struct kl_str topic)
{
    static const char *const settings[][2] = {
        { "min.insync.replicas", "2" },
        { "klamm.min.insync.racks", "2" },
        { "klamm.preferred.leader.rack", "b" },
        { "unclean.leader.election.enable", "true" },
    };
    const char *const *setting = settings[below(KL_COUNT_OF(settings))];
    struct kl_incremental_alter_configs_request_config change = { kl_str_from(setting[0]),
                                                                  (int8_t)below(2),
                                                                  kl_str_from(setting[1]) };
    struct kl_incremental_alter_configs_request_resource edit = { KL_IMAGE_TOPIC_CONFIG,
                                                                  topic,
                                                                  { &change, 1 } };
    if (below(4) == 0) {
        edit.resource_type = KL_IMAGE_BROKER_CONFIG;
        edit.resource_name = KL_STR("");
    }
    return fixture_submit(
        &kl_decide_incremental_alter_configs,
        &(struct kl_incremental_alter_configs_request){ { &edit, 1 }, below(10) == 0 });
}

static struct fixture_call *submit_anything(void)
{
    struct kl_str name = kl_arena_format(&fixture.arena, "t%d", (int)below(6));
    const struct kl_topic_image *topic = kl_image_topic(fixture_live_image(), name);
    const uint64_t choice = below(100);
    if (choice < 45) {
        return submit_for_broker();
    }
    if (!topic || choice < 48) {
        struct kl_create_topics_request_topic wanted = fixture_topic(
            name.data, 1 + (int32_t)below(4), (int16_t)(1 + below(4)), "retention.ms=1");
        return fixture_submit(&kl_decide_create_topics,
                              &(struct kl_create_topics_request){ .topics = { &wanted, 1 },
                                                                  .validate_only = below(5) == 0 });
    }
    if (choice < 51) {
        return fixture_submit(&kl_decide_delete_topics,
                              &(struct kl_delete_topics_request){ .topic_names = { &name, 1 } });
    }
    if (choice < 54) {
        struct kl_create_partitions_request_topic wanted = { name,
                                                             (int32_t)below(8),
                                                             { .is_null = true } };
        return fixture_submit(&kl_decide_create_partitions,
                              &(struct kl_create_partitions_request){ .topics = { &wanted, 1 } });
    }
    return choice < 64 ? submit_config_change(name) : submit_for_partition(topic);
}

static enum kl_status append_record(void *arg, struct kl_bytes record)
{
    kl_buf_append(arg, record.data, record.size);
    return KL_OK;
}

static enum kl_status apply_record(void *arg, struct kl_bytes record)
{
    return kl_image_builder_apply(arg, record, NULL);
}

static void assert_same(const struct kl_image *a, const struct kl_image *b)
{
    struct kl_buf left = { 0 };
    struct kl_buf right = { 0 };
    ck_assert_ok(kl_image_write(a, append_record, &left));
    ck_assert_ok(kl_image_write(b, append_record, &right));
    ck_assert(kl_bytes_equal(kl_buf_bytes(&left), kl_buf_bytes(&right)));
    ck_assert_mem_eq(&a->partition_counts, &b->partition_counts, sizeof(a->partition_counts));
    kl_buf_fini(&left);
    kl_buf_fini(&right);
}

/* Also continues from a snapshot, as a restarted voter would. */
static void check_replay(void)
{
    fixture_commit();
    assert_same(fixture_live_image(), fixture_committed_image());
    struct kl_image_builder *reloaded = kl_image_builder_new(NULL);
    ck_assert_ok(kl_image_write(fixture_committed_image(), apply_record, reloaded));
    kl_image_builder_end_batch(reloaded, fixture_committed_image()->offset, fixture.epoch, 0);
    kl_image_builder_free(fixture.replayed);
    fixture.replayed = reloaded;
    assert_same(fixture_live_image(), fixture_committed_image());

    bool is_all_sound = true;
    KL_TREE_EACH(struct kl_topic_image, topic, &fixture_committed_image()->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            is_all_sound = is_all_sound && is_sound(fixture_committed_image(), partition);
        }
    }
    ck_assert(is_all_sound);
}

static void refuse_server_errors(enum kl_wire_error code, void *arg)
{
    (void)arg;
    ck_assert_int_ne(code, KL_WIRE_UNKNOWN_SERVER_ERROR);
}

START_TEST(replayed_state_equals_live_state_however_the_quorum_delays_and_fails)
{
    open_cluster(_i);
    fixture_enable_reports();
    KL_VEC(struct fixture_call *) calls = { 0 };
    for (int step = 0; step < STEPS; step++) {
        const uint64_t choice = below(100);
        if (choice < 75) {
            KL_VEC_PUSH(&calls, submit_anything());
        } else if (choice < 87) {
            fixture_commit_some(below(fixture.uncommitted.count + 1));
        } else if (choice < 93) {
            fixture_advance_clock((int64_t)below(1500), "");
        } else if (choice < 96) {
            fixture_lose_leadership();
            fixture_elect();
        } else if (choice < 97) {
            const bool turns_off = below(2);
            ck_assert_error(
                fixture_set_feature("eligible.leader.replicas.version", !turns_off, turns_off),
                NONE);
        } else {
            check_replay();
        }
    }
    check_replay();
    KL_EACH(call, calls) {
        const struct kl_api_schema *api = (*call)->call.decision->api;
        ck_assert_ptr_nonnull((*call)->response);
        kl_message_each_error(&api->response, api->versions.max, (*call)->response,
                              refuse_server_errors, NULL);
    }
    KL_VEC_FINI(&calls);
    fixture_close();
}
END_TEST

UNIT_CASE(simulation, tc)
{
    tcase_add_loop_test(tc, every_replica_that_may_lead_cleanly_holds_all_that_was_acknowledged, 0,
                        8);
    tcase_add_loop_test(tc, replayed_state_equals_live_state_however_the_quorum_delays_and_fails, 0,
                        4);
}
