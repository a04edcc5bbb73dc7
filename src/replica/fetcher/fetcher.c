/* Runs a replica fetcher's loop: sends each Fetch, backs off after failures, and applies commands
 * from the control loop. */
#include "fetcher/internal.h"
#include "klamm/base/alloc.h"
#include "klamm/base/backoff.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/replica/fetch.h"
#include "manager/table.h"

/* The first Fetch version with topic ids. Every KRaft release of Kafka supports it. */
#define MIN_FETCH_VERSION 13

#define FIRST_BACKOFF_MS 5

/* How long the next fetch waits for the steps that a response started. It then goes ahead without
 * their partitions, with short polls so that they can rejoin soon. */
#define MAX_STEP_WAIT_MS 50
#define SHORT_POLL_WAIT_MS 25

static void start_round(struct kl_fetcher *fetcher);

static const struct kl_config *config_of(const struct kl_fetcher *fetcher)
{
    return kl_rcu_read(fetcher->replicas->options.config);
}

int64_t kl_fetcher_next_backoff_ms(const struct kl_fetcher *fetcher, int64_t previous_ms)
{
    const int64_t limit_ms = kl_config_long(config_of(fetcher), KL_SET_REPLICA_FETCH_BACKOFF_MS);
    return kl_backoff_next_ms(&previous_ms, FIRST_BACKOFF_MS, limit_ms);
}

static void on_destroyed(void *arg)
{
    kl_replica_manager_release_stop(arg);
}

static void destroy(struct kl_fetcher *fetcher)
{
    struct kl_replica_manager *replicas = fetcher->replicas;
    kl_timer_stop(&fetcher->timer);
    kl_client_close(fetcher->client);
    kl_fetcher_session_fini(fetcher);
    kl_arena_fini(&fetcher->arena);
    free(fetcher);
    kl_loop_call(replicas->options.control, on_destroyed, replicas);
}

void kl_fetcher_on_step_done(struct kl_fetcher *fetcher, uint64_t round)
{
    fetcher->pending_steps--;
    fetcher->awaited_steps -= round == fetcher->round;
    start_round(fetcher);
}

static void handle_response(struct kl_fetcher *fetcher, struct kl_reply *reply)
{
    const struct kl_fetch_response *response = reply->body;
    size_t bytes = 0;
    KL_EACH(topic, response->responses) {
        KL_EACH(answer, topic->partitions) {
            struct kl_fetcher_partition *followed =
                kl_fetcher_partition_find(fetcher, topic->topic_id, answer->partition_index);
            bytes += answer->records.bytes.size;
            if (followed && followed->is_in_session && !followed->step &&
                followed->sent.leader_epoch == followed->leader_epoch) {
                kl_fetcher_partition_on_response(fetcher, followed, reply, answer);
            }
        }
    }
    kl_fetcher_session_advance(fetcher, response->session_id);

    const struct kl_replica_table *table = kl_replica_manager_table(fetcher->replicas);
    const struct kl_peer_broker *peer = kl_table_peer(table, fetcher->leader_id);
    kl_table_note_peer(table, fetcher->leader_id, KL_PEER_ANSWERED, kl_loop_now_ms(fetcher->loop));
    if (peer) {
        kl_series_add(peer->received_bytes, (int64_t)bytes);
    }
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct kl_fetcher *fetcher = arg;
    const struct kl_fetch_response *response = reply->body;
    fetcher->is_fetching = false;

    if (reply->outcome == KL_REPLY_OK && response->error_code == KL_WIRE_NONE) {
        fetcher->backoff_ms = 0;
        handle_response(fetcher, reply);
        if (fetcher->awaited_steps > 0) {
            kl_timer_start(&fetcher->timer, MAX_STEP_WAIT_MS);
        }
        start_round(fetcher);
        return;
    }
    kl_fetcher_session_reset(fetcher);
    if (reply->outcome == KL_REPLY_CANCELLED || fetcher->is_closing) {
        start_round(fetcher);
        return;
    }
    const int64_t previous_ms = fetcher->backoff_ms;
    fetcher->backoff_ms = kl_fetcher_next_backoff_ms(fetcher, previous_ms);
    if (fetcher->backoff_ms == previous_ms || previous_ms == 0) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot fetch from broker %d: %s", fetcher->leader_id,
                       reply->outcome == KL_REPLY_OK ? kl_wire_error_name(response->error_code)
                                                     : reply->cause);
    }
    kl_timer_start(&fetcher->timer, fetcher->backoff_ms);
}

static int32_t wait_ms(const struct kl_fetcher *fetcher, int64_t now_ms)
{
    int64_t wait = kl_config_long(config_of(fetcher), KL_SET_REPLICA_FETCH_WAIT_MAX_MS);
    if (fetcher->pending_steps > 0) {
        wait = KL_MIN(wait, SHORT_POLL_WAIT_MS);
    }
    return (int32_t)KL_MIN(wait, fetcher->next_resume_ms - now_ms);
}

static int64_t timeout_ms(const struct kl_config *config)
{
    return kl_config_long(config, KL_SET_REPLICA_FETCH_WAIT_MAX_MS) +
           kl_config_long(config, KL_SET_REPLICA_SOCKET_TIMEOUT_MS);
}

static void send_fetch(struct kl_fetcher *fetcher, struct kl_fetch_request *request)
{
    const struct kl_config *config = config_of(fetcher);
    const int64_t now_ms = kl_loop_now_ms(fetcher->loop);
    request->replica_id = fetcher->replicas->node_id;
    request->replica_state.replica_id = fetcher->replicas->node_id;
    request->replica_state.replica_epoch =
        kl_cluster_broker_epoch(fetcher->replicas->options.cluster);
    request->max_wait_ms = wait_ms(fetcher, now_ms);
    request->min_bytes = kl_config_int(config, KL_SET_REPLICA_FETCH_MIN_BYTES);
    request->max_bytes = fetcher->kind == KL_FETCHER_OF_WATERMARKS
                             ? KL_FETCH_WATERMARKS_ONLY
                             : kl_config_int(config, KL_SET_REPLICA_FETCH_RESPONSE_MAX_BYTES);

    fetcher->is_fetching = true;
    fetcher->is_interrupted = false;
    const struct kl_client_request call = {
        .api = &kl_fetch_schema,
        .versions = { MIN_FETCH_VERSION, kl_fetch_schema.versions.max },
        .body = request,
        .timeout_ms = timeout_ms(config),
        .on_reply = on_reply,
        .arg = fetcher,
    };
    kl_client_send(fetcher->client, &call);
}

/* Sends the next fetch, unless a round is still in progress. Frees a fetcher that is closing. */
static void start_round(struct kl_fetcher *fetcher)
{
    if (fetcher->is_fetching || fetcher->awaited_steps > 0) {
        return;
    }
    if (fetcher->is_closing) {
        if (fetcher->pending_steps == 0) {
            destroy(fetcher);
        }
        return;
    }
    kl_timer_stop(&fetcher->timer);
    kl_arena_fini(&fetcher->arena);
    struct kl_fetch_request *request = kl_message_new(&kl_fetch_schema.request, &fetcher->arena);
    if (kl_fetcher_session_fill(
            fetcher, request, kl_config_int(config_of(fetcher), KL_SET_REPLICA_FETCH_MAX_BYTES))) {
        send_fetch(fetcher, request);
    } else if (fetcher->next_resume_ms != INT64_MAX) {
        kl_timer_start_at(&fetcher->timer, fetcher->next_resume_ms);
    }
}

static void on_timer(struct kl_timer *timer)
{
    struct kl_fetcher *fetcher = KL_CONTAINER_OF(timer, struct kl_fetcher, timer);
    fetcher->round++;
    fetcher->awaited_steps = 0;
    start_round(fetcher);
}

static void ignore_reply(void *arg, struct kl_reply *reply)
{
    (void)arg;
    (void)reply;
}

/* A newly added partition should not wait for a long poll that does not include it. A Klamm leader
 * completes a follower's Fetch as soon as another request arrives behind it, so the fetcher sends
 * the cheapest one. This keeps the connection and the session. Apache Kafka completes the Fetch
 * after replica.fetch.wait.max.ms, as it does for its own followers. */
static void interrupt_fetch(struct kl_fetcher *fetcher)
{
    const struct kl_client_request call = {
        .api = &kl_api_versions_schema,
        .body = &kl_api_versions_request_defaults,
        .timeout_ms = timeout_ms(config_of(fetcher)),
        .on_reply = ignore_reply,
    };
    fetcher->is_interrupted = true;
    kl_client_send(fetcher->client, &call);
}

struct delivery {
    struct kl_fetcher *fetcher;
    struct kl_fetcher_commands commands;
};

static void apply_commands(void *arg)
{
    struct delivery *delivery = arg;
    struct kl_fetcher *fetcher = delivery->fetcher;
    bool has_new_work = false;
    KL_EACH(command, delivery->commands.items) {
        has_new_work |= command->leader_epoch != KL_FETCHER_REMOVE;
        kl_fetcher_apply_command(fetcher, command);
    }
    fetcher->is_closing = delivery->commands.is_last;
    KL_VEC_FINI(&delivery->commands.items);
    free(delivery);

    if (fetcher->is_closing) {
        kl_client_reset(fetcher->client);
    } else if (has_new_work && fetcher->is_fetching && !fetcher->is_interrupted) {
        interrupt_fetch(fetcher);
    }
    start_round(fetcher);
}

void kl_fetcher_send_commands(struct kl_fetcher *fetcher, struct kl_fetcher_commands *commands)
{
    const struct delivery delivery = { fetcher, *commands };
    *commands = (struct kl_fetcher_commands){ 0 };
    kl_loop_call(fetcher->loop, apply_commands, kl_memdup(&delivery, sizeof(delivery)));
}

struct kl_fetcher *kl_fetcher_new(struct kl_replica_manager *replicas, struct kl_loop *loop,
                                  enum kl_fetcher_kind kind, int32_t leader_id,
                                  const struct kl_node_endpoint *endpoint)
{
    struct kl_fetcher *fetcher = KL_NEW(struct kl_fetcher);
    fetcher->replicas = replicas;
    fetcher->loop = loop;
    fetcher->kind = kind;
    fetcher->leader_id = leader_id;
    fetcher->next_resume_ms = INT64_MAX;
    kl_list_init(&fetcher->changed);
    kl_list_init(&fetcher->delayed);
    kl_timer_init(&fetcher->timer, loop, on_timer);

    char *client_id = kl_format("broker-%d-fetcher", replicas->node_id);
    const struct kl_client_options options = {
        .loop = loop,
        .executors = replicas->options.executors,
        .config = replicas->options.config,
        .target = KL_TO_BROKER,
        .host = endpoint->host.data,
        .port = endpoint->port,
        .client_id = client_id,
        .receive_buffer_bytes =
            kl_config_int(config_of(fetcher), KL_SET_REPLICA_SOCKET_RECEIVE_BUFFER_BYTES),
    };
    fetcher->client = kl_client_new(&options);
    free(client_id);
    kl_replica_manager_hold_stop(replicas);
    return fetcher;
}
