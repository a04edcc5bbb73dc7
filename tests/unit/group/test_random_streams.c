/* Tests a Streams group whose threads start, stop and lose responses at random, from a seed. */
#include "streams.h"

#define THREAD_COUNT 6
#define STEP_COUNT 800

static const char *const processes[THREAD_COUNT] = { "p", "p", "p", "q", "q", "r" };

struct simulation {
    struct kl_rng rng;
    struct thread threads[THREAD_COUNT]; /* Those with a member id are running. */
    int started_count;
    unsigned stateless_count; /* The partitions of "a". */
};

static uint32_t below(struct simulation *simulation, uint32_t bound)
{
    return (uint32_t)kl_rng_below(&simulation->rng, bound);
}

static void start(struct simulation *simulation, size_t index)
{
    simulation->threads[index] = (struct thread){
        .id = kl_arena_format(&fixture.arena, "m%d", simulation->started_count++).data,
        .process = processes[index],
        .host = processes[index],
        .instance = index == 0 ? "static" : NULL,
    };
}

static void proceed(struct simulation *simulation, struct thread *thread)
{
    if (below(simulation, 2)) {
        thread->owned = thread->assigned;
    }
    struct thread after = *thread;
    if (thread_heartbeat(&after) != KL_WIRE_NONE) {
        thread->epoch = 0;
        thread->assigned = thread->owned = (struct tasks){ 0 };
    } else if (below(simulation, 10) > 0) { /* Otherwise the response is lost. */
        *thread = after;
    }
}

static void inject_fault(struct simulation *simulation, size_t index)
{
    static const char *const standby_counts[] = { "0", "1", "2" };
    struct thread *thread = &simulation->threads[index];
    const uint32_t choice = below(simulation, 8);
    if (choice < 4 && !thread->id) {
        start(simulation, index);
    } else if (choice < 2) {
        if (choice == 0) { /* Otherwise it crashes. */
            thread_leave(thread, thread->instance && below(simulation, 2) ? -2 : -1);
        }
        *thread = (struct thread){ 0 };
    } else if (choice == 4) {
        pass_ms(below(simulation, STREAMS_REBALANCE_MS + 5000));
    } else if (choice == 5) {
        configure_group("g", "streams.num.standby.replicas", standby_counts[below(simulation, 3)]);
    } else if (choice == 6 && simulation->stateless_count < 16) {
        add_partition("a");
        simulation->stateless_count++;
    } else {
        fail_over();
    }
}

static uint64_t mask_of(struct kl_streams_group_describe_response_tasks_array runs)
{
    uint64_t mask = 0;
    KL_EACH(run, runs) {
        KL_EACH(partition, run->partitions) {
            mask |= UINT64_C(1) << (unsigned)((kl_str_is(run->subtopology_id, "0") ? 0 : 16) +
                                              *partition);
        }
    }
    return mask;
}

/* Counts the tasks that a thread runs or has been told to run. It ignores removed members: they are
 * fenced, so the tasks that they believe they own do not count. */
static void check_no_task_is_held_twice(struct simulation *simulation)
{
    const struct kl_streams_group_describe_response_group group = describe_streams(fixture.leader);
    uint64_t active = 0;
    uint64_t by_process[3] = { 0 };
    KL_EACH(member, group.members) {
        const uint64_t own_standby = mask_of(member->assignment.standby_tasks);
        uint64_t own_active = mask_of(member->assignment.active_tasks);
        ck_assert_uint_eq(own_active & own_standby, 0);
        for (size_t i = 0; i < THREAD_COUNT; i++) {
            const struct thread *thread = &simulation->threads[i];
            own_active |=
                thread->id && thread->epoch > 0 && kl_str_is(member->member_id, thread->id)
                    ? thread->owned.active
                    : 0;
        }
        uint64_t *in_process = &by_process[member->process_id.data[0] - 'p'];
        ck_assert_uint_eq(active & own_active, 0);
        ck_assert_uint_eq(*in_process & (own_active | own_standby), 0);
        active |= own_active;
        *in_process |= own_active | own_standby;
    }
}

static struct kl_buf observe(struct replica *replica)
{
    struct kl_streams_group_describe_response_group group = describe_streams(replica);
    const struct kl_streams_group_describe_response response = { .groups = { &group, 1 } };
    struct kl_buf seen = { 0 };
    ck_assert(kl_encode_buf(&seen, &kl_streams_group_describe_schema.response, 1, &response));
    return seen;
}

static void compare_with_log(bool is_compacted)
{
    struct replica *replica = replica_load(is_compacted);
    struct kl_buf live = observe(fixture.leader);
    struct kl_buf replayed = observe(replica);
    ck_assert(kl_bytes_equal(kl_buf_bytes(&live), kl_buf_bytes(&replayed)));
    kl_buf_fini(&live);
    kl_buf_fini(&replayed);
    replica_free(replica);
}

/* Once the faults stop, the running threads must end up with every task and its standby. */
static void check_convergence(struct simulation *simulation)
{
    configure_group("g", "streams.num.standby.replicas", "1");
    for (int round = 0; round < 4 * STREAMS_SESSION_MS / 5000; round++) {
        pass_ms(5000);
        for (size_t i = 0; i < THREAD_COUNT; i++) {
            struct thread *thread = &simulation->threads[i];
            if (!thread->id) {
                start(simulation, i);
            }
            thread->owned = thread->assigned;
            thread->epoch = thread_heartbeat(thread) == KL_WIRE_NONE ? thread->epoch : 0;
            check_no_task_is_held_twice(simulation);
        }
    }
    ck_assert_text(describe_streams(fixture.leader).group_state, "Stable");
    struct tasks all = { 0 };
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        all.active |= simulation->threads[i].assigned.active;
        all.standby |= simulation->threads[i].assigned.standby;
    }
    ck_assert_uint_eq(all.active, 0xf0000U | ((1U << simulation->stateless_count) - 1));
    ck_assert_uint_eq(all.standby, 0xf0000U);
}

START_TEST(no_task_is_held_twice_and_replayed_state_equals_live_state)
{
    configure_streams(_i % 2 ? "group.streams.assignment.interval.ms=1000\ngroup.streams.initial."
                               "rebalance.delay.ms=3000"
                             : "");
    struct simulation simulation = { .rng = unit_rng(), .stateless_count = 4 };
    simulation.rng.state += (uint64_t)_i << 32U;
    for (size_t i = 0; i < THREAD_COUNT; i += 2) {
        start(&simulation, i);
    }
    for (int step = 0; step < STEP_COUNT; step++) {
        const size_t index = below(&simulation, THREAD_COUNT);
        const uint32_t choice = below(&simulation, 100);
        if (choice < 10) {
            inject_fault(&simulation, index);
        } else if (choice < 90 && simulation.threads[index].id) {
            proceed(&simulation, &simulation.threads[index]);
        } else {
            pass_ms(below(&simulation, 300));
        }
        check_no_task_is_held_twice(&simulation);
        if (step % 25 == 0) {
            compare_with_log(step % 50 == 0);
        }
    }
    check_convergence(&simulation);
    pass_ms(3600000);
    fail_over();
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

UNIT_CASE(random_streams, tc)
{
    tcase_add_checked_fixture(tc, streams_fixture_start, fixture_stop);
    tcase_add_loop_test(tc, no_task_is_held_twice_and_replayed_state_equals_live_state, 0, 10);
}
