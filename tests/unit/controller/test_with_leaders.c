/* A randomized test of the real controller together with the real leader-side ISR logic. Brokers
 * receive metadata late, so several may act as the leader of t-0 at once. Crashes truncate their
 * logs, and their ReportLogEnds requests are delayed. */
#include "fixture.h"
#include "klamm/replica/isr.h"

#define BROKER_COUNT 4
#define HISTORIES 24
#define STEPS 20000
#define LAG_MS 100

/* Each record is a unique number. */
struct log {
    int32_t records[STEPS];
    int32_t epochs[STEPS]; /* The leader epoch of each record. */
    size_t end;
};

struct broker {
    int32_t id;
    struct log log;
    int32_t leader_id; /* These two are from the latest metadata that the broker has applied. */
    int32_t leader_epoch;
    bool matches_leader;
    struct kl_isr isr;
    int64_t high_watermark;
    /* It lost records in a crash, and has not rejoined the ISR since. */
    bool has_lost_records;
    /* The report in flight, unless it has no partitions. */
    struct kl_report_log_ends_request report;
};

static struct world {
    struct kl_rng rng;
    int64_t now_ms;

    /* If not 0, min.insync.replicas stays at this, and fewer replicas than that have lost records
     * at any time. No election may then lose a record. */
    int32_t fixed_minimum;
    struct broker brokers[BROKER_COUNT + 1];
    int32_t record_count;
    struct log visible;    /* Every record that any leader has exposed to consumers. */
    int32_t unclean_epoch; /* Records committed in earlier leader epochs may be lost. */
    int32_t checked_epoch; /* The latest leader epoch whose election has been checked. */
    int inherited_commits; /* Commits made while the ISR was below the minimums. */
    int copying_commits;   /* Commits made by a single replica while others copied it. */

    bool needed_recovery; /* At the last check, no replica was known to be complete. */
    int hard_recoveries;  /* Recoveries in which a replica of the last known ELR was incomplete. */
    bool had_incomplete_candidate;
} world;

static size_t below(size_t bound)
{
    return kl_rng_below(&world.rng, bound);
}

static size_t shared_length(const struct log *a, const struct log *b)
{
    /* Two logs that share a record also share all earlier records. */
    size_t length = KL_MIN(a->end, b->end);
    while (length > 0 && a->records[length - 1] != b->records[length - 1]) {
        length--;
    }
    return length;
}

/* to must be a prefix of from. */
static void extend(struct log *to, const struct log *from, size_t end)
{
    for (; to->end < end; to->end++) {
        to->records[to->end] = from->records[to->end];
        to->epochs[to->end] = from->epochs[to->end];
    }
}

static bool leads(const struct broker *broker)
{
    return broker->leader_id == broker->id;
}

static void advance(struct broker *leader)
{
    const int64_t bound = kl_isr_commit_bound(&leader->isr, (int64_t)leader->log.end, world.now_ms);
    leader->high_watermark = KL_MAX(leader->high_watermark, bound);
    if (leader->leader_epoch >= world.unclean_epoch && bound > (int64_t)world.visible.end) {
        if (shared_length(&leader->log, &world.visible) < world.visible.end) {
            ck_abort_msg("%d commits other records in %s", leader->id, fixture_state());
        }
        extend(&world.visible, &leader->log, (size_t)bound);
        world.inherited_commits += !leader->isr.is_sufficient;
        world.copying_commits += leader->isr.is_sufficient && leader->isr.followers.count > 0 &&
                                 kl_isr_size(&leader->isr) == 1 &&
                                 leader->isr.rules.min_replicas > 1;
    }
}

static int32_t topic_setting(const char *name)
{
    const struct kl_config_image *config =
        kl_image_config(fixture_committed_image(), KL_IMAGE_TOPIC_CONFIG, KL_STR("t"));
    return kl_config_image_get(config, kl_str_from(name)).data[0] - '0';
}

static void assign(struct broker *leader, const struct kl_partition_image *partition)
{
    struct kl_isr_member members[BROKER_COUNT];
    size_t count = 0;
    KL_EACH(id, partition->replicas) {
        const struct kl_node_image *node = kl_image_broker(fixture_committed_image(), *id);
        members[count++] = (struct kl_isr_member){
            .id = *id,
            .in_isr = kl_broker_ids_contain(partition->isr, *id),
            .in_elr = kl_broker_ids_contain(partition->elr, *id) ||
                      kl_broker_ids_contain(partition->last_known_elr, *id),
            .broker = { node->epoch, (uint64_t)node->rack.data[0], !node->fenced },
            .is_adding = kl_broker_ids_contain(partition->adding, *id),
        };
    }
    const struct kl_isr_assignment assignment = {
        .leader_id = leader->id,
        .partition_epoch = partition->partition_epoch,
        .is_recovering = partition->leader_recovery == KL_LEADER_RECOVERING,
        .members = members,
        .member_count = count,
    };
    const struct kl_isr_rules rules = { topic_setting("min.insync.replicas"),
                                        topic_setting("klamm.min.insync.racks"), LAG_MS };
    kl_isr_assign(&leader->isr, &assignment, rules, world.now_ms);
    kl_isr_propose_recovered(&leader->isr);
}

/* Passes a predecessor in the same cases as kl_partition_assign. */
static void apply_metadata(struct broker *broker)
{
    const struct kl_partition_image *partition = fixture_partition();
    if (partition->leader_epoch != broker->leader_epoch) {
        const bool is_direct =
            broker->matches_leader && partition->leader_epoch - 1 == broker->leader_epoch;
        kl_isr_start_epoch(&broker->isr, (int64_t)broker->log.end,
                           is_direct ? broker->leader_id : KL_NO_LEADER);
        broker->leader_id = partition->leader;
        broker->leader_epoch = partition->leader_epoch;
        broker->matches_leader = false;
        broker->high_watermark = 0;
    }
    if (!kl_broker_ids_contain(partition->replicas, broker->id)) {
        broker->log.end = 0;
    } else if (leads(broker)) {
        assign(broker, partition);
    }
}

static void append(struct broker *broker)
{
    if (leads(broker)) {
        kl_isr_appended(&broker->isr, (int64_t)broker->log.end, world.now_ms);
        broker->log.epochs[broker->log.end] = broker->leader_epoch;
        broker->log.records[broker->log.end++] = ++world.record_count;
    }
}

static void fetch(struct broker *broker)
{
    if (broker->leader_id == KL_NO_LEADER) {
        return;
    }
    struct broker *leader = &world.brokers[broker->leader_id];
    struct kl_follower_state *follower = kl_isr_follower(&leader->isr, broker->id);
    if (!follower || leader->leader_epoch != broker->leader_epoch) {
        return;
    }
    const size_t shared = shared_length(&broker->log, &leader->log);
    const struct kl_follower_fetch position = { fixture.brokers[broker->id].epoch, 0,
                                                (int64_t)shared };
    if (shared < broker->log.end) {
        broker->log.end = shared;
    } else if (kl_follower_fetched(follower, position, (int64_t)leader->log.end, world.now_ms)) {
        kl_isr_propose_expansion(&leader->isr, broker->id, leader->high_watermark);
        advance(leader);
        const size_t wanted = below(2) ? leader->log.end : shared + 1;
        extend(&broker->log, &leader->log, KL_MIN(wanted, leader->log.end));
        broker->matches_leader = true;
    }
}

static void check_lag(struct broker *broker)
{
    world.now_ms += (int64_t)below(LAG_MS / 2);
    kl_isr_propose_shrink(&broker->isr, (int64_t)broker->log.end, world.now_ms);
}

/* Sends AlterPartition. Half of the responses are lost. */
static void propose(struct broker *leader)
{
    if (!leader->isr.is_proposing) {
        return;
    }
    struct kl_alter_partition_request_partition ask = {
        .leader_epoch = leader->leader_epoch,
        .partition_epoch = leader->isr.partition_epoch,
    };
    const int64_t epoch = fixture.brokers[leader->id].epoch;
    *kl_alter_partition_request_broker_push(&fixture.arena, &ask.new_isr_with_epochs) =
        (struct kl_alter_partition_request_broker){ leader->id, epoch };
    KL_EACH(follower, leader->isr.followers) {
        if (follower->in_proposal) {
            *kl_alter_partition_request_broker_push(&fixture.arena, &ask.new_isr_with_epochs) =
                (struct kl_alter_partition_request_broker){ follower->member.id,
                                                            follower->proposed_epoch };
        }
    }
    struct kl_alter_partition_request_topic topic = {
        kl_image_topic(fixture_committed_image(), KL_STR("t"))->id, { &ask, 1 }
    };
    const struct kl_alter_partition_response *reply = fixture_submit_and_commit(
        &kl_decide_alter_partition,
        &(struct kl_alter_partition_request){ leader->id, epoch, { &topic, 1 } });
    const struct kl_alter_partition_response_partition *answer =
        reply->topics.items[0].partitions.items;
    if (answer->error_code == KL_WIRE_NONE && below(2)) {
        kl_isr_proposal_accepted(&leader->isr, answer->partition_epoch, answer->isr.items,
                                 answer->isr.count);
    } else if (answer->error_code == KL_WIRE_INELIGIBLE_REPLICA) {
        kl_isr_proposal_refused(&leader->isr);
    }
}

static void send_heartbeat(struct broker *broker)
{
    fixture_send_heartbeat(broker->id);
}

static void prepare_report(struct broker *broker)
{
    if (broker->leader_id == KL_NO_LEADER) {
        broker->report = fixture_log_end_report(broker->id, broker->log.epochs, broker->log.end);
        broker->report.partitions.items[0].leader_epoch = broker->leader_epoch;
    }
}

/* The report may be from an earlier process or for an earlier leader epoch. Half of the reports are
 * delivered again later. */
static void deliver_report(struct broker *broker)
{
    if (broker->report.partitions.count > 0) {
        const int16_t error = fixture_send_report(&broker->report);
        ck_assert(error == KL_WIRE_NONE || error == KL_WIRE_STALE_BROKER_EPOCH);
        broker->report.partitions.count = below(2);
    }
}

static bool may_lose_records(const struct broker *broker)
{
    int32_t others = 0;
    for (int32_t id = 1; id <= BROKER_COUNT; id++) {
        others += id != broker->id && world.brokers[id].has_lost_records;
    }
    /* The controller keeps a partition's only replica in the ISR, whatever it has lost. */
    return fixture_partition()->replicas.count > 1 &&
           (world.fixed_minimum == 0 || others + 1 < world.fixed_minimum);
}

static void restart(struct broker *broker, bool is_clean)
{
    if (!is_clean && may_lose_records(broker)) {
        const size_t lost = below(4) == 0 ? below(broker->log.end + 1) : below(20);
        broker->log.end -= KL_MIN(lost, broker->log.end);
        broker->has_lost_records |= lost > 0;
    }
    ck_assert_error(fixture_register(broker->id, is_clean), NONE);
    broker->leader_epoch = -1;
    broker->matches_leader = false;
    apply_metadata(broker);
}

static void inject_fault(struct broker *broker)
{
    static const char *const numbers[] = { "1", "2", "3" };
    const int32_t leader_id = fixture_partition()->leader;
    const size_t choice = below(26);
    if (choice < 8) {
        fixture_fence(choice < 6 && leader_id != KL_NO_LEADER ? leader_id : broker->id);
    } else if (choice < 12) {
        restart(broker, choice < 10);
    } else if (choice < 14) {
        fixture_elect_leader(false);
    } else if (choice < 17) {
        fixture_configure(
            KL_IMAGE_TOPIC_CONFIG, "t", "min.insync.replicas",
            numbers[world.fixed_minimum ? (size_t)world.fixed_minimum - 1 : below(3)]);
    } else if (choice < 18) {
        fixture_configure(KL_IMAGE_TOPIC_CONFIG, "t", "klamm.min.insync.racks", numbers[below(2)]);
    } else if (choice < 19) {
        fixture_configure(KL_IMAGE_TOPIC_CONFIG, "t", "klamm.preferred.leader.rack",
                          below(2) ? "b" : NULL);
    } else if (choice < 20) {
        fixture_reassign((struct kl_i32_array){ .is_null = true });
    } else if (choice < 22) {
        /* A single replica cannot keep a fixed minimum. */
        const bool is_single = world.fixed_minimum == 0 && below(2) == 0;
        const struct kl_i32_array three = below(2) ? IDS(1, 2, 3) : IDS(4, 3, 2);
        fixture_reassign(is_single ? IDS(1) : three);
    } else if (choice < 23) {
        fixture_lose_leadership();
        fixture_elect();
        fixture_commit();
    } else if (choice < 25) {
        fixture_advance_clock(500, "");
    } else {
        for (int32_t i = 0; i < BROKER_COUNT; i++) {
            restart(&world.brokers[1 + ((broker->id + i) % BROKER_COUNT)], false);
        }
    }
}

static bool is_complete(int32_t id)
{
    return shared_length(&world.brokers[id].log, &world.visible) == world.visible.end;
}

/* An election may lose records only if too many replicas have lost data. */
static void check_election(const struct kl_partition_image *partition)
{
    if (partition->leader_epoch == world.checked_epoch || partition->leader == KL_NO_LEADER) {
        return;
    }
    ck_assert_int_eq(partition->leader_recovery, KL_LEADER_RECOVERED);
    if (world.needed_recovery && world.fixed_minimum == 0) {
        world.unclean_epoch = partition->leader_epoch;
        world.visible.end = shared_length(&world.visible, &world.brokers[partition->leader].log);
    }
    world.hard_recoveries += world.fixed_minimum > 0 && world.had_incomplete_candidate;
}

static void check_electable_replicas(void)
{
    const struct kl_partition_image *partition = fixture_partition();
    check_election(partition);
    world.checked_epoch = partition->leader_epoch;

    /* Without an ELR, the ISR of a recovering partition stands for the last known ELR. */
    const bool is_isr_unverified =
        partition->leader == KL_NO_LEADER && partition->leader_recovery == KL_LEADER_RECOVERING;
    const struct kl_broker_ids isr =
        is_isr_unverified ? (struct kl_broker_ids){ 0 } : partition->isr;
    const struct kl_broker_ids candidates =
        is_isr_unverified ? partition->isr : partition->last_known_elr;
    world.needed_recovery = isr.count + partition->elr.count == 0;
    world.had_incomplete_candidate = false;
    KL_EACH(id, partition->replicas) {
        const bool in_isr = kl_broker_ids_contain(isr, *id);
        if ((in_isr || kl_broker_ids_contain(partition->elr, *id)) && !is_complete(*id)) {
            ck_abort_msg("%d lacks visible records in %s", *id, fixture_state());
        }
        world.brokers[*id].has_lost_records &= !in_isr;
        world.had_incomplete_candidate |=
            world.needed_recovery && kl_broker_ids_contain(candidates, *id) && !is_complete(*id);
    }
}

/* After any history, a partition must get a leader once all of its brokers are back. */
static void check_recovers(void)
{
    for (int32_t id = 1; id <= BROKER_COUNT; id++) {
        struct broker *broker = &world.brokers[id];
        send_heartbeat(broker);
        check_electable_replicas();
        apply_metadata(broker);
        prepare_report(broker);
        deliver_report(broker);
        check_electable_replicas();
    }
    ck_assert_msg(fixture_partition()->leader != KL_NO_LEADER, "%s", fixture_state());
}

static void run_history(uint64_t number)
{
    static void (*const events[])(struct broker *) = {
        append,  append,         fetch,          fetch,          fetch,
        fetch,   fetch,          apply_metadata, apply_metadata, propose,
        propose, send_heartbeat, check_lag,      prepare_report, deliver_report,
    };
    memset(&world, 0, sizeof(world));
    world.rng = unit_rng();
    world.rng.state += number << 32;
    const bool has_elr = number % 4 > 0;
    world.fixed_minimum = number % 3 == 0 ? 0 : 1 + (int32_t)(number % 3);
    fixture_open_cluster(number < HISTORIES / 2 ? "klamm.unclean.recovery.wait.ms=0"
                                                : "klamm.unclean.recovery.wait.ms=500",
                         "aabc");
    fixture_enable_reports();
    ck_assert_error(fixture_set_feature("eligible.leader.replicas.version", has_elr, !has_elr),
                    NONE);
    fixture_create_on(IDS(1, 2, 3), world.fixed_minimum == 3
                                        ? "min.insync.replicas=3 klamm.min.insync.racks=1"
                                        : "min.insync.replicas=2 klamm.min.insync.racks=1");
    for (int32_t id = 1; id <= BROKER_COUNT; id++) {
        world.brokers[id].id = id;
        world.brokers[id].leader_id = world.brokers[id].leader_epoch = -1;
    }

    for (int step = 0; step < STEPS; step++) {
        struct broker *broker = &world.brokers[1 + below(BROKER_COUNT)];
        (below(25) == 0 ? inject_fault : events[below(KL_COUNT_OF(events))])(broker);
        if (leads(broker)) {
            advance(broker);
        }
        check_electable_replicas();
    }
    check_recovers();
    for (int32_t id = 1; id <= BROKER_COUNT; id++) {
        kl_isr_fini(&world.brokers[id].isr);
    }
    fixture_close();
}

START_TEST(no_election_loses_a_visible_record_unless_too_many_replicas_lost_it)
{
    int inherited_commits = 0;
    int copying_commits = 0;
    int hard_recoveries = 0;
    for (uint64_t number = 0; number < HISTORIES; number++) {
        run_history(number);
        inherited_commits += world.inherited_commits;
        copying_commits += world.copying_commits;
        hard_recoveries += world.hard_recoveries;
    }
    ck_assert_int_gt(hard_recoveries, HISTORIES);
    ck_assert_int_gt(inherited_commits, HISTORIES);
    ck_assert_int_gt(copying_commits, 0);
}
END_TEST

UNIT_CASE(with_leaders, tc)
{
    tcase_add_test(tc, no_election_loses_a_visible_record_unless_too_many_replicas_lost_it);
}
