/* Keeps one Fetch in flight to each leader, and moves the cursors through the responses. */
#include "records/consumer.h"

#include <inttypes.h>

#include "interrupt.h"
#include "klamm/net/client.h"
#include "records/fetched_records.h"

#define MAX_WAIT_MS 500
#define MAX_PARTITION_BYTES (1 * KL_MIB)
#define MAX_RESPONSE_BYTES (8 * KL_MIB)

/* Later versions name a topic by its id, which older brokers do not have. */
static const struct kl_versions fetch_versions = { 4, 12 };

struct kl_pending_fetch {
    int32_t broker_id;
    struct kl_arena arena;
    struct kl_fetch_request body;
    bool is_sent;
    bool is_complete;
    struct kl_reply *reply; /* Retained. NULL if there was none, and cause then says why. */
    const char *cause;
};

struct visit {
    struct kl_cli_consumer *consumer;
    struct kl_cursor *cursor;
};

void kl_cli_consumer_init(struct kl_cli_consumer *consumer, struct kl_cli *cli,
                          struct kl_str_array topics, const struct kl_cli_consumer_options *options,
                          struct kl_record_printer *printer)
{
    *consumer = (struct kl_cli_consumer){ .cli = cli, .options = *options, .printer = printer };
    kl_leaders_init(&consumer->leaders, cli, topics);
}

static void free_fetch(struct kl_pending_fetch *fetch)
{
    if (fetch->reply) {
        kl_reply_release(fetch->reply);
    }
    kl_arena_fini(&fetch->arena);
    free(fetch);
}

void kl_cli_consumer_fini(struct kl_cli_consumer *consumer)
{
    struct kl_admin *admin = consumer->cli->admin;
    KL_EACH(fetch, consumer->fetches) {
        if (!(*fetch)->is_complete) {
            kl_client_reset(kl_admin_data_connection(admin, (*fetch)->broker_id));
        }
        while (!(*fetch)->is_complete) {
            kl_loop_step(kl_admin_loop(admin), 0);
        }
        free_fetch(*fetch);
    }
    KL_EACH(cursor, consumer->cursors) {
        KL_VEC_FINI(&(*cursor)->count.offsets);
        free(*cursor);
    }
    KL_VEC_FINI(&consumer->fetches);
    KL_VEC_FINI(&consumer->cursors);
    kl_map_fini(&consumer->cursors_by_partition);
    kl_leaders_fini(&consumer->leaders);
}

static struct kl_cursor *add_cursor(struct kl_cli_consumer *consumer,
                                    struct kl_tracked_partition *tracked)
{
    struct kl_cursor *cursor = KL_NEW(struct kl_cursor);
    cursor->tracked = tracked;
    cursor->from = consumer->options.from;
    cursor->count.needed = consumer->options.last_count;
    cursor->position = cursor->stop_offset = cursor->committed = -1;
    KL_VEC_PUSH(&consumer->cursors, cursor);
    kl_map_put(&consumer->cursors_by_partition, KL_BYTES_OF(cursor->tracked), cursor);
    return cursor;
}

struct kl_cursor *kl_cli_consumer_cursor(struct kl_cli_consumer *consumer,
                                         struct kl_named_partition name)
{
    KL_EACH(topic, consumer->leaders.topics) {
        if (kl_str_equal(topic->name, name.topic) && (size_t)name.index < topic->partitions.count) {
            struct kl_tracked_partition *tracked = topic->partitions.items[name.index];
            struct kl_cursor *cursor =
                kl_map_get(&consumer->cursors_by_partition, KL_BYTES_OF(tracked));
            return cursor ? cursor : add_cursor(consumer, tracked);
        }
    }
    return NULL;
}

static bool is_fetching(const struct kl_cursor *cursor)
{
    return cursor->state == KL_CURSOR_COUNTING || cursor->state == KL_CURSOR_READING;
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_pending_fetch *fetch = arg;
    fetch->is_complete = true;
    if (reply->outcome == KL_REPLY_OK) {
        kl_reply_retain(reply);
        fetch->reply = reply;
    } else {
        fetch->cause = kl_arena_str(&fetch->arena, kl_str_from(reply->cause)).data;
    }
}

static struct kl_pending_fetch *fetch_for(struct kl_cli_consumer *consumer, int32_t broker_id)
{
    KL_EACH(fetch, consumer->fetches) {
        if ((*fetch)->broker_id == broker_id) {
            return *fetch;
        }
    }
    struct kl_pending_fetch *fetch = KL_NEW(struct kl_pending_fetch);
    fetch->broker_id = broker_id;
    fetch->body = kl_fetch_request_defaults;
    fetch->body.max_wait_ms = MAX_WAIT_MS;
    fetch->body.min_bytes = 1;
    fetch->body.max_bytes = MAX_RESPONSE_BYTES;
    fetch->body.isolation_level = consumer->options.reads_committed ? 1 : 0;
    KL_VEC_PUSH(&consumer->fetches, fetch);
    return fetch;
}

static void add_to_fetch(struct kl_cli_consumer *consumer, const struct kl_cursor *cursor)
{
    struct kl_tracked_partition *tracked = cursor->tracked;
    if (!kl_admin_data_connection(consumer->cli->admin, tracked->leader_id)) {
        kl_leaders_fail(&consumer->leaders, tracked, "its leader is not running");
        return;
    }
    struct kl_pending_fetch *fetch = fetch_for(consumer, tracked->leader_id);
    if (fetch->is_sent) {
        return;
    }
    struct kl_fetch_request_topic *topic = KL_TOPIC_ENTRY(
        &fetch->arena, kl_fetch_request_topic_push, fetch->body.topics, topic, tracked->name.topic);
    struct kl_fetch_request_partition *entry =
        kl_fetch_request_partition_push(&fetch->arena, &topic->partitions);
    entry->partition = tracked->name.index;
    entry->current_leader_epoch = tracked->leader_epoch;
    entry->fetch_offset = cursor->position;
    entry->partition_max_bytes = MAX_PARTITION_BYTES;
}

static void send_fetches(struct kl_cli_consumer *consumer)
{
    /* The first partitions of a request are served first, so they take turns. */
    const size_t count = consumer->cursors.count;
    const size_t first = consumer->first_to_fetch++;
    for (size_t i = 0; i < count; i++) {
        const struct kl_cursor *cursor = consumer->cursors.items[(first + i) % count];
        if (is_fetching(cursor) && kl_leaders_is_ready(&consumer->leaders, cursor->tracked)) {
            add_to_fetch(consumer, cursor);
        }
    }
    struct kl_admin *admin = consumer->cli->admin;
    KL_EACH(fetch, consumer->fetches) {
        if (!(*fetch)->is_sent) {
            (*fetch)->is_sent = true;
            kl_client_send(kl_admin_data_connection(admin, (*fetch)->broker_id),
                           &(struct kl_client_request){
                               .api = &kl_fetch_schema,
                               .versions = fetch_versions,
                               .body = &(*fetch)->body,
                               .timeout_ms = kl_admin_response_timeout_ms(admin) + MAX_WAIT_MS,
                               .on_reply = on_reply,
                               .arg = *fetch,
                           });
        }
    }
}

static bool visit_record(void *arg, const struct kl_record *record)
{
    const struct visit *visit = arg;
    struct kl_cli_consumer *consumer = visit->consumer;
    if (visit->cursor->state == KL_CURSOR_COUNTING) {
        return kl_cursor_count(visit->cursor, record);
    }
    if (record->offset >= visit->cursor->stop_offset || kl_cli_consumer_must_stop(consumer)) {
        return false;
    }
    kl_record_printer_add(consumer->printer, visit->cursor->tracked->name, record);
    consumer->printed_count++;
    return true;
}

static void handle_partition(struct kl_cli_consumer *consumer, struct kl_cursor *cursor,
                             struct kl_fetch_response_partition *fetched)
{
    if (fetched->error_code == KL_WIRE_OFFSET_OUT_OF_RANGE) {
        /* Counting starts again, since the records that it has found may be gone. */
        if (cursor->state == KL_CURSOR_COUNTING) {
            cursor->position = -1;
            cursor->count.needed = consumer->options.last_count;
        }
        cursor->state = KL_CURSOR_RESOLVING;
        kl_leaders_fail(&consumer->leaders, cursor->tracked, "the offset is out of range");
        return;
    }
    if (fetched->error_code != KL_WIRE_NONE) {
        kl_cursor_fail(cursor, &consumer->leaders, fetched->error_code);
        return;
    }
    kl_retry_succeed(&cursor->tracked->retry);
    struct kl_error error;
    if (kl_fetched_records_visit(fetched, &cursor->position, visit_record,
                                 &(struct visit){ consumer, cursor }, &error) != KL_OK) {
        kl_cli_problem(consumer->cli, KL_EXIT_FAILED, "cannot read %s:%d at offset %" PRId64 ": %s",
                       cursor->tracked->name.topic.data, cursor->tracked->name.index,
                       cursor->position, error.message);
        cursor->state = KL_CURSOR_FINISHED;
    }
    kl_cursor_advance(cursor);
}

static struct kl_fetch_response_partition *find_fetched(const struct kl_fetch_response *response,
                                                        struct kl_named_partition name)
{
    KL_EACH(topic, response->responses) {
        const bool is_topic = kl_str_equal(topic->topic, name.topic);
        for (size_t i = 0; is_topic && i < topic->partitions.count; i++) {
            if (topic->partitions.items[i].partition_index == name.index) {
                return &topic->partitions.items[i];
            }
        }
    }
    return NULL;
}

static void handle_reply(struct kl_cli_consumer *consumer, const struct kl_pending_fetch *fetch)
{
    const struct kl_fetch_response *response = fetch->reply ? fetch->reply->body : NULL;
    KL_EACH(topic, fetch->body.topics) {
        KL_EACH(asked, topic->partitions) {
            const struct kl_named_partition name = { topic->topic, asked->partition };
            struct kl_cursor *cursor = kl_cli_consumer_cursor(consumer, name);
            /* A rebalance, or a response from a new leader, may have moved the cursor. */
            if (!is_fetching(cursor) || cursor->position != asked->fetch_offset) {
                continue;
            }
            struct kl_fetch_response_partition *fetched =
                response ? find_fetched(response, name) : NULL;
            if (!response) {
                kl_leaders_fail(&consumer->leaders, cursor->tracked, fetch->cause);
            } else if (response->error_code != KL_WIRE_NONE) {
                kl_cursor_fail(cursor, &consumer->leaders, response->error_code);
            } else if (fetched) { /* Kafka's response to a throttled client is empty. */
                handle_partition(consumer, cursor, fetched);
            }
        }
    }
    kl_leaders_throttle(&consumer->leaders, fetch->broker_id,
                        response ? response->throttle_time_ms : 0);
}

/* Returns whether there were any. */
static bool handle_replies(struct kl_cli_consumer *consumer)
{
    const size_t count = consumer->fetches.count;
    consumer->fetches.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct kl_pending_fetch *fetch = consumer->fetches.items[i];
        if (fetch->is_complete) {
            handle_reply(consumer, fetch);
            free_fetch(fetch);
        } else {
            consumer->fetches.items[consumer->fetches.count++] = fetch;
        }
    }
    return consumer->fetches.count < count;
}

/* A consumer that follows gives up only on a topic that no longer exists. */
static void give_up_on_failing_partitions(struct kl_cli_consumer *consumer)
{
    KL_EACH(entry, consumer->cursors) {
        struct kl_cursor *cursor = *entry;
        struct kl_tracked_partition *tracked = cursor->tracked;
        if (!tracked->retry.is_exhausted) {
            continue;
        }
        const struct kl_str label =
            kl_partition_label(consumer->cli->arena, tracked->name.topic, tracked->name.index);
        if (consumer->options.is_following && !tracked->is_missing) {
            kl_retry_warn(&tracked->retry, label.data);
            continue;
        }
        kl_cli_problem(consumer->cli, tracked->is_missing ? KL_EXIT_NOT_FOUND : KL_EXIT_UNREACHABLE,
                       "gave up reading %s: %s", label.data, tracked->retry.cause);
        kl_retry_succeed(&tracked->retry);
        cursor->state = KL_CURSOR_FINISHED;
    }
}

void kl_cli_consumer_poll(struct kl_cli_consumer *consumer)
{
    kl_leaders_refresh_if_due(&consumer->leaders);
    kl_cursors_resolve(consumer->cursors, &consumer->leaders, &consumer->options);
    /* Responses may have arrived during the blocking calls. */
    if (!handle_replies(consumer)) {
        send_fetches(consumer);
        const bool may_wait = consumer->options.is_following || kl_cli_consumer_has_work(consumer);
        kl_loop_step(kl_admin_loop(consumer->cli->admin), may_wait ? KL_INTERRUPT_POLL_MS : 0);
        handle_replies(consumer);
    }
    kl_record_printer_flush(consumer->printer);
    give_up_on_failing_partitions(consumer);
}

bool kl_cli_consumer_must_stop(const struct kl_cli_consumer *consumer)
{
    return consumer->printed_count >= consumer->options.max_records ||
           consumer->printer->write_errno != 0;
}

bool kl_cli_consumer_has_work(const struct kl_cli_consumer *consumer)
{
    KL_EACH(cursor, consumer->cursors) {
        if ((*cursor)->state == KL_CURSOR_RESOLVING || is_fetching(*cursor)) {
            return true;
        }
    }
    return false;
}
