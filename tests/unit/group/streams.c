/* Implements the test clients of streams.h. */
#include "streams.h"

void configure_streams(const char *settings)
{
    configure(kl_arena_format(&fixture.arena,
                              "group.streams.initial.rebalance.delay.ms=0\ngroup.streams."
                              "assignment.interval.ms=0\n%s",
                              settings)
                  .data);
}

void streams_fixture_start(void)
{
    fixture_start();
    configure_streams("");
    create_topic("log", 4);
}

static void add_topic(struct kl_streams_group_heartbeat_request_subtopology *subtopology,
                      struct kl_str word)
{
    struct kl_arena *arena = &fixture.arena;
    struct kl_str rest = { word.data + 1, word.size - 1 };
    if (word.data[0] == '>') {
        *kl_str_push(arena, &subtopology->repartition_sink_topics) = rest;
    } else if (word.data[0] == '<' || word.data[0] == '+') {
        struct kl_streams_group_heartbeat_request_topic *topic =
            kl_streams_group_heartbeat_request_topic_push(
                arena, word.data[0] == '<' ? &subtopology->repartition_source_topics
                                           : &subtopology->state_changelog_topics);
        int64_t count = 0;
        ck_assert(kl_str_split(&rest, ':', &topic->name) &&
                  (!rest.data || kl_str_to_i64(rest, &count)));
        topic->partitions = (int32_t)count;
    } else if (word.data[0] == '=') {
        struct kl_streams_group_heartbeat_request_copartition_group *group =
            kl_streams_group_heartbeat_request_copartition_group_push(
                arena, &subtopology->copartition_groups);
        for (size_t i = 0; i < subtopology->source_topics.count; i++) {
            *kl_i16_push(arena, &group->source_topics) = (int16_t)i;
        }
        for (size_t i = 0; i < subtopology->repartition_source_topics.count; i++) {
            *kl_i16_push(arena, &group->repartition_source_topics) = (int16_t)i;
        }
    } else {
        *kl_str_push(arena, &subtopology->source_topics) = word;
    }
}

sent_topology *parse_topology(const char *text)
{
    sent_topology *topology = KL_ARENA_NEW(&fixture.arena, sent_topology);
    struct kl_str rest = kl_str_from(text);
    for (struct kl_str words; kl_str_split(&rest, ' ', &words);) {
        struct kl_streams_group_heartbeat_request_subtopology *subtopology =
            kl_streams_group_heartbeat_request_subtopology_push(&fixture.arena,
                                                                &topology->subtopologies);
        subtopology->subtopology_id =
            kl_arena_format(&fixture.arena, "%zu", topology->subtopologies.count - 1);
        for (struct kl_str word; kl_str_split(&words, ',', &word);) {
            add_topic(subtopology, word);
        }
    }
    return topology;
}

static struct kl_streams_group_heartbeat_request_tasks_array runs_of(uint64_t mask)
{
    struct kl_streams_group_heartbeat_request_tasks_array runs = { 0 };
    for (unsigned bit = 0; bit < 64; bit++) {
        if (mask >> bit & 1U) {
            struct kl_streams_group_heartbeat_request_tasks *run =
                kl_streams_group_heartbeat_request_tasks_push(&fixture.arena, &runs);
            run->subtopology_id = kl_arena_format(&fixture.arena, "%u", bit / 16);
            *kl_i32_push(&fixture.arena, &run->partitions) = (int32_t)(bit % 16);
        }
    }
    return runs;
}

static uint64_t mask_of(struct kl_streams_group_heartbeat_response_tasks_array runs)
{
    uint64_t mask = 0;
    KL_EACH(run, runs) {
        KL_EACH(partition, run->partitions) {
            mask |=
                UINT64_C(1) << (unsigned)((16 * (run->subtopology_id.data[0] - '0')) + *partition);
        }
    }
    return mask;
}

static void add_joining_fields(const struct thread *thread,
                               struct kl_streams_group_heartbeat_request *request)
{
    request->rebalance_timeout_ms = STREAMS_REBALANCE_MS;
    request->topology = thread->topology ? thread->topology : parse_topology("a b,+log");
    request->process_id = kl_str_from(thread->process ? thread->process : thread->id);
    if (thread->host) {
        request->user_endpoint =
            KL_ARENA_NEW(&fixture.arena, struct kl_streams_group_heartbeat_request_endpoint);
        request->user_endpoint->host = kl_str_from(thread->host);
    }
    if (thread->state_of) {
        *kl_streams_group_heartbeat_request_offset_push(&fixture.arena, &request->task_offsets) =
            (struct kl_streams_group_heartbeat_request_offset){ kl_str_from(thread->state_of), 3,
                                                                100 };
    }
}

enum kl_wire_error thread_heartbeat(struct thread *thread)
{
    struct kl_streams_group_heartbeat_request request = kl_streams_group_heartbeat_request_defaults;
    request.group_id = KL_STR("g");
    request.member_id = kl_str_from(thread->id);
    request.instance_id = kl_str_from(thread->instance);
    request.member_epoch = thread->epoch;
    request.endpoint_information_epoch = thread->endpoint_epoch;
    if (thread->epoch == 0) {
        thread->assigned = thread->owned = (struct tasks){ 0 };
        add_joining_fields(thread, &request);
    }
    request.active_tasks = runs_of(thread->owned.active);
    request.standby_tasks = runs_of(thread->owned.standby);
    request.warmup_tasks = runs_of(0);
    thread->call = (struct kl_streams_heartbeat_call){
        .op = { .run = kl_group_streams_heartbeat, .may_write = true },
        .version = 1,
        .client = { .id = KL_STR("client"), .host = KL_STR("/127.0.0.1") },
        .request = &request,
        .response = kl_streams_group_heartbeat_response_defaults,
    };
    run(&thread->call.op);
    thread->call.request = NULL;
    ck_assert(is_answered(&thread->call.op));
    const struct kl_streams_group_heartbeat_response *response = &thread->call.response;
    if (response->error_code == KL_WIRE_NONE) {
        ck_assert_int_ne(response->member_epoch, 0);
        thread->epoch = response->member_epoch;
        thread->endpoint_epoch = response->endpoint_information_epoch;
        if (!response->active_tasks.is_null) {
            thread->assigned =
                (struct tasks){ mask_of(response->active_tasks), mask_of(response->standby_tasks) };
            thread->owned.active |= thread->assigned.active;
            thread->owned.standby =
                (thread->owned.standby | thread->assigned.standby) & ~thread->owned.active;
        }
    }
    return response->error_code;
}

void acknowledge_tasks(struct thread *thread)
{
    thread->owned = thread->assigned;
    ck_assert_error(thread_heartbeat(thread), NONE);
}

enum kl_wire_error thread_leave(struct thread *thread, int32_t epoch)
{
    thread->epoch = epoch;
    const enum kl_wire_error error = thread_heartbeat(thread);
    thread->epoch = 0;
    thread->assigned = thread->owned = (struct tasks){ 0 };
    return error;
}

void converge_threads(struct thread *threads, size_t count)
{
    for (int round = 0; round < 6; round++) {
        for (size_t i = 0; i < count; i++) {
            acknowledge_tasks(&threads[i]);
        }
    }
    ck_assert_text(describe_streams(fixture.leader).group_state, "Stable");
}

const char *status_of(const struct thread *thread, enum kl_streams_status code)
{
    KL_EACH(status, thread->call.response.status) {
        if (status->status_code == code) {
            return status->status_detail.data;
        }
    }
    return NULL;
}

struct kl_streams_group_describe_response_group describe_streams(struct replica *replica)
{
    struct kl_streams_group_describe_response_group result =
        kl_streams_group_describe_response_group_defaults;
    result.group_id = KL_STR("g");
    struct kl_streams_describe_call call = { .op.run = kl_group_streams_describe,
                                             .result = &result };
    run_on(replica, &call.op);
    return result;
}
