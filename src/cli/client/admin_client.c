/* A blocking admin client: finds the brokers, sends them requests, and explains failures. */
#include "client/admin_client.h"

#include "client/client_file.h"
#include "client/metadata_search.h"
#include "interrupt.h"
#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/net/client.h"
#include "klamm/protocol/messages/delete_topics.h"
#include "klamm/protocol/messages/find_coordinator.h"
#include "klamm/protocol/messages/offset_commit.h"
#include "klamm/protocol/messages/offset_fetch.h"

#define DEFAULT_TIMEOUT_S 15
#define FIRST_RETRY_DELAY_MS 2
#define MAX_RETRY_DELAY_MS 100

/* The range of versions for each request whose other versions lack fields that the commands use. */
static const struct {
    const struct kl_api_schema *api;
    struct kl_versions versions;
} version_limits[] = {
    { &kl_metadata_schema, { 4, INT16_MAX } }, { &kl_find_coordinator_schema, { 1, 3 } },
    { &kl_offset_fetch_schema, { 2, 7 } },     { &kl_offset_commit_schema, { 2, 9 } },
    { &kl_delete_topics_schema, { 1, 5 } },
};

enum coordinator_type {
    GROUP_COORDINATOR,
    TXN_COORDINATOR,
};

struct peer {
    int32_t id;
    struct kl_host_port address;
    struct kl_client *client; /* Each is NULL until it is used. */
    struct kl_client *data_client;
    bool has_failed;
};

struct kl_admin {
    struct kl_cli *cli;
    struct kl_arena arena;
    struct kl_client_file file;
    struct kl_rcu_pointer *config;
    struct kl_loop *loop;
    struct kl_executors *executors;
    int64_t timeout_ms;
    KL_VEC(struct peer *) peers;
    struct peer *bootstrap; /* The bootstrap server that answered. */

    /* The current series of retries, which its deadline identifies, and its latest pause. */
    int64_t retry_deadline_ms;
    int64_t retry_delay_ms;

    /* The last coordinator that was found. A command often has several requests for one key. */
    struct {
        enum coordinator_type type;
        struct kl_str key; /* Owned. Null if no coordinator is known. */
        int32_t node_id;
    } coordinator;
};

struct answer {
    struct kl_arena *arena;
    const struct kl_api_schema *api;
    bool is_done;
    enum kl_reply_outcome outcome;
    const char *cause;
    int16_t version;
    void *body;
};

static void add_peer(struct kl_admin *admin, int32_t id, struct kl_str host, int32_t port)
{
    struct peer *peer = KL_ARENA_NEW(&admin->arena, struct peer);
    peer->id = id;
    peer->address = (struct kl_host_port){ kl_arena_str(&admin->arena, host).data, (uint16_t)port };
    KL_VEC_PUSH(&admin->peers, peer);
}

static struct peer *find_peer(const struct kl_admin *admin, int32_t id)
{
    KL_EACH(peer, admin->peers) {
        if ((*peer)->id == id) {
            return *peer;
        }
    }
    return NULL;
}

static void close_connections(struct peer *peer)
{
    if (peer->client) {
        kl_client_close(peer->client);
    }
    if (peer->data_client) {
        kl_client_close(peer->data_client);
    }
    peer->client = peer->data_client = NULL;
}

static void learn_peer(struct kl_admin *admin, int32_t id, struct kl_str host, int32_t port)
{
    struct peer *peer = find_peer(admin, id);
    if (!peer) {
        add_peer(admin, id, host, port);
    } else if (peer->address.port != port || !kl_str_is(host, peer->address.host)) {
        close_connections(peer);
        peer->address =
            (struct kl_host_port){ kl_arena_str(&admin->arena, host).data, (uint16_t)port };
    }
}

struct kl_admin *kl_admin_new(struct kl_cli *cli)
{
    struct kl_admin *admin = KL_NEW(struct kl_admin);
    admin->cli = cli;
    admin->timeout_ms = 1000 * kl_cli_number_option(cli, "timeout", 1, 86400, DEFAULT_TIMEOUT_S);
    admin->file = kl_client_file_load(cli);
    admin->config = kl_config_rcu_new(admin->file.config);
    admin->loop = kl_loop_new("klamm");
    admin->executors = kl_executors_new();
    kl_loop_step(admin->loop, 0);
    KL_EACH(server, admin->file.servers) {
        add_peer(admin, KL_ANY_BROKER, kl_str_from(server->host), server->port);
    }
    return admin;
}

void kl_admin_free(struct kl_admin *admin)
{
    if (!admin) {
        return;
    }
    KL_EACH(peer, admin->peers) {
        close_connections(*peer);
    }
    kl_executors_drain(admin->executors);
    kl_loop_step(admin->loop, 0);
    kl_executors_free(admin->executors);
    kl_loop_free(admin->loop);
    kl_rcu_free(admin->config);
    KL_VEC_FINI(&admin->peers);
    kl_str_free(admin->coordinator.key);
    kl_arena_fini(&admin->arena);
    free(admin);
}

int32_t kl_admin_timeout_ms(const struct kl_admin *admin)
{
    return (int32_t)(admin->timeout_ms * 9 / 10);
}

int64_t kl_admin_response_timeout_ms(const struct kl_admin *admin)
{
    return admin->timeout_ms;
}

struct kl_loop *kl_admin_loop(const struct kl_admin *admin)
{
    return admin->loop;
}

int64_t kl_admin_deadline_ms(const struct kl_admin *admin)
{
    return kl_monotonic_ms() + admin->timeout_ms;
}

void kl_admin_pause(struct kl_admin *admin, int64_t delay_ms)
{
    for (const int64_t end_ms = kl_monotonic_ms() + delay_ms; delay_ms > 0;
         delay_ms = end_ms - kl_monotonic_ms()) {
        kl_loop_step(admin->loop, delay_ms);
    }
}

bool kl_admin_may_retry(struct kl_admin *admin, int64_t deadline_ms)
{
    if (kl_monotonic_ms() >= deadline_ms) {
        return false;
    }
    if (deadline_ms != admin->retry_deadline_ms) {
        admin->retry_deadline_ms = deadline_ms;
        admin->retry_delay_ms = 0;
    }
    kl_admin_pause(admin, kl_backoff_next_ms(&admin->retry_delay_ms, FIRST_RETRY_DELAY_MS,
                                             MAX_RETRY_DELAY_MS));
    return true;
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct answer *answer = arg;
    answer->is_done = true;
    answer->outcome = reply->outcome;
    answer->version = reply->version;
    if (reply->outcome == KL_REPLY_OK) {
        answer->body = kl_message_copy(&answer->api->response, reply->body, answer->arena);
    } else {
        answer->cause = kl_arena_str(answer->arena, kl_str_from(reply->cause)).data;
    }
}

static struct kl_versions versions_of(const struct kl_api_schema *api)
{
    struct kl_versions versions = api->versions;
    for (size_t i = 0; i < KL_COUNT_OF(version_limits); i++) {
        if (version_limits[i].api == api) {
            versions.min = version_limits[i].versions.min;
            versions.max = KL_MIN(versions.max, version_limits[i].versions.max);
        }
    }
    return versions;
}

static struct kl_client *connect_lazily(const struct kl_admin *admin, const struct peer *peer,
                                        struct kl_client **client)
{
    if (!*client) {
        *client = kl_client_new(&(struct kl_client_options){
            .loop = admin->loop,
            .executors = admin->executors,
            .config = admin->config,
            .host = peer->address.host,
            .port = peer->address.port,
            .client_id = admin->file.client_id,
        });
    }
    return *client;
}

struct kl_client *kl_admin_data_connection(struct kl_admin *admin, int32_t broker_id)
{
    struct peer *peer = find_peer(admin, broker_id);
    return peer ? connect_lazily(admin, peer, &peer->data_client) : NULL;
}

static struct answer exchange(struct kl_admin *admin, struct peer *peer,
                              const struct kl_api_schema *api, const void *request,
                              int64_t extra_wait_ms)
{
    struct kl_client *client = connect_lazily(admin, peer, &peer->client);
    struct answer answer = { .arena = admin->cli->arena, .api = api };
    kl_client_send(client,
                   &(struct kl_client_request){ .api = api,
                                                .versions = versions_of(api),
                                                .body = request,
                                                .timeout_ms = admin->timeout_ms + extra_wait_ms,
                                                .on_reply = on_reply,
                                                .arg = &answer });
    while (!answer.is_done) {
        if (extra_wait_ms > 0 && kl_interrupt_is_pending()) {
            kl_client_reset(client);
        }
        kl_loop_step(admin->loop, KL_INTERRUPT_POLL_MS);
    }
    if (answer.body && api == &kl_metadata_schema) {
        kl_metadata_response_sort(answer.body);
    }
    return answer;
}

static const char *advice_for(const struct peer *peer, enum kl_reply_outcome outcome)
{
    switch (outcome) {
    case KL_REPLY_REFUSED:
    case KL_REPLY_UNREACHABLE:
        return peer->id == KL_ANY_BROKER
                   ? "Start a broker, or name one with --bootstrap-server HOST:PORT."
                   : "The broker is down, or its advertised.listeners cannot be reached from here.";
    case KL_REPLY_DENIED:
        return "Check the ssl.* and sasl.* settings of the --command-config file.";
    case KL_REPLY_UNSUPPORTED:
        return "This command needs a newer broker, and a listener that is not a controller's.";
    case KL_REPLY_TIMEOUT:
        return "The listener may be at a connection limit, which its status page would show. "
               "--timeout waits longer.";
    default:
        return "If the listener wants TLS or SASL, set security.protocol in a --command-config "
               "file. The broker's log says why it closes a connection.";
    }
}

static enum kl_exit status_for(enum kl_reply_outcome outcome)
{
    if (outcome == KL_REPLY_DENIED) {
        return KL_EXIT_DENIED;
    }
    return outcome == KL_REPLY_UNSUPPORTED ? KL_EXIT_FAILED : KL_EXIT_UNREACHABLE;
}

static struct kl_metadata_request metadata_request(const struct kl_str_array *topics,
                                                   struct kl_arena *arena)
{
    struct kl_metadata_request request = kl_metadata_request_defaults;
    request.allow_auto_topic_creation = false;
    request.topics.is_null = !topics;
    for (size_t i = 0; topics && i < topics->count; i++) {
        kl_metadata_request_topic_push(arena, &request.topics)->name = topics->items[i];
    }
    return request;
}

static void learn_brokers(struct kl_admin *admin, const struct kl_metadata_response *metadata)
{
    KL_EACH(broker, metadata->brokers) {
        learn_peer(admin, broker->node_id, broker->host, broker->port);
    }
}

/* Finds a bootstrap server that answers, with a Metadata request. Trying each server with the
 * real request could apply a change twice. */
static void bootstrap(struct kl_admin *admin)
{
    const struct kl_metadata_request request = metadata_request(&(struct kl_str_array){ 0 }, NULL);
    struct answer answer = { 0 };
    const char *causes = NULL;
    for (size_t i = 0; i < admin->file.servers.count && !admin->bootstrap; i++) {
        answer = exchange(admin, admin->peers.items[i], &kl_metadata_schema, &request, 0);
        if (answer.body) {
            admin->bootstrap = admin->peers.items[i];
            learn_brokers(admin, answer.body);
        } else {
            causes = causes ? kl_arena_format(&admin->arena, "%s; %s", causes, answer.cause).data
                            : answer.cause;
        }
    }
    if (!admin->bootstrap) {
        kl_cli_die(admin->cli, status_for(answer.outcome), "%s. %s", causes,
                   advice_for(admin->peers.items[0], answer.outcome));
    }
}

/* The peer whose connection carries the blocking requests for a broker, or NULL. */
static struct peer *choose_peer(struct kl_admin *admin, int32_t broker_id)
{
    bootstrap(admin);
    struct peer *peer = broker_id == KL_ANY_BROKER ? admin->bootstrap : find_peer(admin, broker_id);
    /* Reuse the bootstrap connection, since the broker may be near a connection limit. */
    if (peer && peer->address.port == admin->bootstrap->address.port &&
        strcmp(peer->address.host, admin->bootstrap->address.host) == 0) {
        return admin->bootstrap;
    }
    return peer;
}

static struct answer ask(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                         const void *request)
{
    struct peer *peer = choose_peer(admin, broker_id);
    if (!peer) {
        kl_cli_die(admin->cli, KL_EXIT_NOT_FOUND,
                   "there is no running broker %d. `klamm cluster status` lists the brokers.",
                   broker_id);
    }
    if (peer->has_failed) {
        return (struct answer){ 0 };
    }
    const struct answer answer = exchange(admin, peer, api, request, 0);
    if (!answer.body) {
        peer->has_failed = answer.outcome != KL_REPLY_UNSUPPORTED;
        kl_cli_problem(admin->cli, status_for(answer.outcome), "%s. %s", answer.cause,
                       advice_for(peer, answer.outcome));
    }
    return answer;
}

void *kl_admin_try(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                   const void *request)
{
    return ask(admin, broker_id, api, request).body;
}

void *kl_admin_ask(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                   const void *request)
{
    void *response = kl_admin_try(admin, broker_id, api, request);
    if (!response) {
        kl_cli_die(admin->cli, KL_EXIT_UNREACHABLE, "%s got no answer", api->name);
    }
    return response;
}

static void note_retriable_controller_error(enum kl_wire_error error, void *should_retry)
{
    *(bool *)should_retry |= error == KL_WIRE_NOT_CONTROLLER || error == KL_WIRE_REQUEST_TIMED_OUT;
}

void *kl_admin_poll(struct kl_admin *admin, const struct kl_api_schema *api, const void *request)
{
    bootstrap(admin);
    int64_t deadline_ms = 0;
    struct peer *peer = admin->bootstrap;
    for (size_t failures = 0;; peer = admin->peers.items[failures++ % admin->peers.count]) {
        const struct answer answer = exchange(admin, peer, api, request, 0);
        bool should_retry = !answer.body;
        if (answer.body) {
            admin->bootstrap = peer;
            kl_message_each_error(&api->response, answer.version, answer.body,
                                  note_retriable_controller_error, &should_retry);
        }
        /* The timeout starts at the first failure, which may itself have taken as long. */
        deadline_ms = failures == 0 ? kl_admin_deadline_ms(admin) : deadline_ms;
        if (should_retry && kl_admin_may_retry(admin, deadline_ms)) {
            continue;
        }
        if (!answer.body) {
            kl_cli_die(admin->cli, status_for(answer.outcome), "%s. %s", answer.cause,
                       advice_for(peer, answer.outcome));
        }
        return answer.body;
    }
}

static void replace_bootstrap(struct kl_admin *admin)
{
    size_t index = 0;
    while (admin->peers.items[index] != admin->bootstrap) {
        index++;
    }
    admin->bootstrap = admin->peers.items[(index + 1) % admin->peers.count];
}

struct kl_admin_answer kl_admin_attempt(struct kl_admin *admin, int32_t broker_id,
                                        const struct kl_api_schema *api, const void *request,
                                        int64_t extra_wait_ms)
{
    struct peer *peer = choose_peer(admin, broker_id);
    if (!peer) {
        return (struct kl_admin_answer){ .cause = "the broker is not running" };
    }
    const struct answer answer = exchange(admin, peer, api, request, extra_wait_ms);
    if (!answer.body && answer.outcome != KL_REPLY_UNSUPPORTED && peer == admin->bootstrap) {
        replace_bootstrap(admin);
    }
    if (answer.body && api == &kl_metadata_schema) {
        learn_brokers(admin, answer.body);
    } else if (answer.body && api == &kl_find_coordinator_schema) {
        const struct kl_find_coordinator_response *found = answer.body;
        if (found->error_code == KL_WIRE_NONE) {
            learn_peer(admin, found->node_id, found->host, found->port);
        }
    }
    return (struct kl_admin_answer){ answer.body, answer.cause };
}

struct kl_metadata_response *kl_admin_attempt_metadata(struct kl_admin *admin,
                                                       const struct kl_str_array *topics)
{
    const struct kl_metadata_request request = metadata_request(topics, admin->cli->arena);
    return kl_admin_attempt(admin, KL_ANY_BROKER, &kl_metadata_schema, &request, 0).body;
}

static void note_retriable_coordinator_error(enum kl_wire_error error, void *should_retry)
{
    *(bool *)should_retry |= error == KL_WIRE_NOT_COORDINATOR ||
                             error == KL_WIRE_COORDINATOR_NOT_AVAILABLE ||
                             error == KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS;
}

static void forget_coordinator(struct kl_admin *admin)
{
    kl_str_free(admin->coordinator.key);
    admin->coordinator.key = KL_STR_NULL;
}

/* Sets admin->coordinator and returns NULL, or returns the response that says why it could not. */
static const struct kl_find_coordinator_response *
find_coordinator(struct kl_admin *admin, enum coordinator_type type, struct kl_str key)
{
    if (admin->coordinator.key.data && admin->coordinator.type == type &&
        kl_str_equal(admin->coordinator.key, key)) {
        return NULL;
    }
    struct kl_find_coordinator_request find = kl_find_coordinator_request_defaults;
    find.key = key;
    find.key_type = (int8_t)type;
    const struct kl_find_coordinator_response *found =
        kl_admin_ask(admin, KL_ANY_BROKER, &kl_find_coordinator_schema, &find);
    if (found->error_code != KL_WIRE_NONE) {
        return found;
    }
    learn_peer(admin, found->node_id, found->host, found->port);
    forget_coordinator(admin);
    admin->coordinator.type = type;
    admin->coordinator.key = kl_str_dup(key);
    admin->coordinator.node_id = found->node_id;
    return NULL;
}

static void *ask_coordinator(struct kl_admin *admin, enum coordinator_type type, struct kl_str key,
                             const struct kl_api_schema *api, const void *request)
{
    for (const int64_t deadline_ms = kl_admin_deadline_ms(admin);;) {
        const struct kl_find_coordinator_response *refusal = find_coordinator(admin, type, key);
        bool should_retry = false;
        struct answer answer = { 0 };
        if (refusal) {
            note_retriable_coordinator_error(refusal->error_code, &should_retry);
        } else {
            answer = ask(admin, admin->coordinator.node_id, api, request);
        }
        if (answer.body) {
            kl_message_each_error(&api->response, answer.version, answer.body,
                                  note_retriable_coordinator_error, &should_retry);
        }
        if (should_retry || !answer.body) {
            forget_coordinator(admin);
        }
        if (should_retry && kl_admin_may_retry(admin, deadline_ms)) {
            continue;
        }
        if (refusal) {
            kl_cli_succeeded(admin->cli, refusal->error_code, refusal->error_message,
                             "cannot find the coordinator of %s %.*s",
                             type == GROUP_COORDINATOR ? "group" : "transactional id",
                             KL_STR_ARG(key));
        }
        return answer.body;
    }
}

void *kl_admin_ask_coordinator(struct kl_admin *admin, struct kl_str group,
                               const struct kl_api_schema *api, const void *request)
{
    return ask_coordinator(admin, GROUP_COORDINATOR, group, api, request);
}

void *kl_admin_ask_txn_coordinator(struct kl_admin *admin, struct kl_str transactional_id,
                                   const struct kl_api_schema *api, const void *request)
{
    return ask_coordinator(admin, TXN_COORDINATOR, transactional_id, api, request);
}

bool kl_admin_supports(struct kl_admin *admin, const struct kl_api_schema *api)
{
    bootstrap(admin);
    struct peer *peer = admin->bootstrap;
    return kl_client_version(connect_lazily(admin, peer, &peer->client), api, versions_of(api)) >=
           0;
}

struct kl_metadata_response *kl_admin_metadata(struct kl_admin *admin,
                                               const struct kl_str_array *topics)
{
    const struct kl_metadata_request request = metadata_request(topics, admin->cli->arena);
    struct kl_metadata_response *metadata =
        kl_admin_ask(admin, KL_ANY_BROKER, &kl_metadata_schema, &request);
    learn_brokers(admin, metadata);
    return metadata;
}
