/* Loads all of a node's TLS contexts, and validates them with in-memory trial handshakes. */
#include "security/tls_set.h"

#include <limits.h>

#include "klamm/base/logging.h"
#include "klamm/base/ref.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/security/tls_trial.h"
#include "security/listener_security.h"

struct entry {
    char *listener;
    struct kl_tls_context *server;
    struct kl_tls_context *client; /* NULL unless nodes connect to each other on this listener. */
};

struct kl_tls_set {
    struct kl_ref ref;
    KL_VEC(struct entry) entries;
};

static const struct kl_tls_problems every_problem = { UINT_MAX, UINT_MAX, true };

static const struct entry *find(const struct kl_tls_set *set, const char *listener)
{
    for (size_t i = 0; set && i < set->entries.count; i++) {
        if (strcmp(set->entries.items[i].listener, listener) == 0) {
            return &set->entries.items[i];
        }
    }
    return NULL;
}

struct kl_tls_context *kl_tls_set_context(const struct kl_tls_set *set, const char *listener,
                                          enum kl_tls_side side)
{
    const struct entry *entry = find(set, listener);
    if (!entry) {
        return NULL;
    }
    return side == KL_TLS_SERVER ? entry->server : entry->client;
}

static bool is_used_between_nodes(const struct kl_node_config *node, const char *listener)
{
    const char *controller = node->controller_listener_name;
    return (controller && strcmp(listener, controller) == 0) ||
           (node->inter_broker_listener &&
            strcmp(listener, node->inter_broker_listener->name) == 0);
}

/* The host name that other nodes use to reach this listener. NULL if this node does not have the
 * listener. */
static const char *host_of(const struct kl_node_config *node, const char *name)
{
    const struct kl_listener_config *listener = kl_node_listener(node, name);
    if (!listener) {
        return NULL;
    }
    KL_EACH(voter, node->voters) {
        if (listener->is_controller && voter->id == node->id && voter->address.host) {
            return voter->address.host;
        }
    }
    return listener->advertised.host;
}

/* Validates stores that have no previous version to compare with. Other nodes may have different
 * trust stores, so most certificate problems are tolerated. The exception is a certificate whose
 * key usage forbids the client or the server role, which no trust store can fix. */
static enum kl_status check_at_startup(const struct kl_node_config *node, const struct entry *entry,
                                       struct kl_error *error)
{
    /* A sole voter may be a single-node cluster, which never connects to another node. */
    if (node->is_sole_voter || !is_used_between_nodes(node, entry->listener)) {
        return KL_OK;
    }
    const char *host = host_of(node, entry->listener);
    struct kl_tls_problems tolerated = every_problem;
    tolerated.client &= ~(unsigned)KL_TLS_WRONG_PURPOSE;
    tolerated.server = host ? tolerated.client : tolerated.server;
    struct kl_tls_problems found;
    const enum kl_status status =
        kl_tls_try_handshake(entry->client, entry->server, host, tolerated, &found, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "nodes could not connect to each other");
    } else if (host && ((found.server | found.client) & KL_TLS_UNTRUSTED)) {
        KL_LOG_LIMITED(SECURITY, WARN,
                       "listener %s: a node with this trust store would refuse this node's "
                       "certificate",
                       entry->listener);
    }
    return status;
}

/* Checks that nodes with the new stores can connect to each other, and to and from nodes with
 * the old stores. Problems that the old stores already have with each other are tolerated: the
 * old certificate may have expired, and other nodes may trust certificates that this node does
 * not. */
static enum kl_status check_renewal(const struct entry *old, const struct entry *new,
                                    const char *host, bool is_alone, struct kl_error *error)
{
    struct kl_tls_problems tolerated;
    enum kl_status status =
        kl_tls_try_handshake(old->client, old->server, host, every_problem, &tolerated, error);
    if (is_alone && ((tolerated.server | tolerated.client) & KL_TLS_UNTRUSTED)) {
        /* The node does not trust its own certificate and has no other node to connect to, so
         * the stores serve clients only. */
        return status;
    }
    const struct {
        const struct entry *from;
        const struct entry *to;
        const char *failure;
    } trials[] = {
        { new, new, "nodes with the new stores could not connect to each other" },
        { old, new, "a node with the old stores could not connect to this one" },
        { new, old, "this node could not connect to one with the old stores" },
    };
    for (size_t i = 0; status == KL_OK && i < (is_alone ? 1 : KL_COUNT_OF(trials)); i++) {
        struct kl_tls_problems found;
        status = kl_tls_try_handshake(trials[i].from->client, trials[i].to->server, host, tolerated,
                                      &found, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "%s", trials[i].failure);
        }
    }
    return status;
}

static enum kl_status load_entry(struct entry *entry, const struct kl_config *config,
                                 const struct kl_tls_set *previous, struct kl_error *error)
{
    const char *name = entry->listener;
    const struct kl_node_config *node = kl_config_node(config);
    const struct kl_listener_config *own = kl_node_listener(node, name);
    enum kl_status status = kl_tls_context_new(config, name, KL_TLS_SERVER,
                                               kl_tls_set_context(previous, name, KL_TLS_SERVER),
                                               &entry->server, error);
    /* A broker-only node has no controller listener, so it needs only the client context. If its
     * settings also yield a server context, the trial handshakes use that in place of a
     * controller's. */
    const bool is_http = !own && !is_used_between_nodes(node, name);
    if (is_http) {
        return status;
    }
    if (!own || (status == KL_OK && (own->is_controller || own == node->inter_broker_listener))) {
        status = kl_tls_context_new(config, name, KL_TLS_CLIENT,
                                    kl_tls_set_context(previous, name, KL_TLS_CLIENT),
                                    &entry->client, error);
    }
    return status;
}

static enum kl_status add(struct kl_tls_set *set, const struct kl_config *config, const char *name,
                          const struct kl_tls_set *previous, bool is_alone, struct kl_error *error)
{
    KL_VEC_PUSH(&set->entries, (struct entry){ .listener = kl_strdup(name) });
    struct entry *entry = &set->entries.items[set->entries.count - 1];
    const struct entry *old = find(previous, name);
    const struct kl_node_config *node = kl_config_node(config);

    enum kl_status status = load_entry(entry, config, previous, error);
    if (status == KL_OK && entry->client && entry->server) {
        status = old && old->client && old->server
                     ? check_renewal(old, entry, host_of(node, name), is_alone, error)
                     : check_at_startup(node, entry, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "listener %s", name);
    }
    return status;
}

enum kl_status kl_tls_set_new(const struct kl_config *config, const struct kl_tls_set *previous,
                              bool is_alone, struct kl_tls_set **set, struct kl_error *error)
{
    const struct kl_node_config *node = kl_config_node(config);
    struct kl_tls_set *made = KL_NEW(struct kl_tls_set);
    kl_ref_init(&made->ref);
    enum kl_status status = KL_OK;
    KL_EACH(listener, node->listeners) {
        if (status == KL_OK && kl_protocol_has_tls(listener->protocol)) {
            status = add(made, config, listener->name, previous, is_alone, error);
        }
    }
    if (status == KL_OK && !node->is_controller && kl_protocol_has_tls(node->controller_protocol)) {
        status = add(made, config, node->controller_listener_name, previous, is_alone, error);
    }
    if (status == KL_OK && node->http_has_tls) {
        status = add(made, config, KL_HTTP_LISTENER_NAME, previous, is_alone, error);
    }
    if (status != KL_OK) {
        kl_tls_set_release(made);
        return status;
    }
    *set = made;
    return KL_OK;
}

static void check_listener(struct kl_tls_set *set, const struct kl_config *config, const char *name,
                           enum kl_tls_side side, struct kl_findings *findings)
{
    struct kl_error error;
    if (kl_tls_context_check(config, name, side, findings)) {
        kl_findings_record(findings, add(set, config, name, NULL, false, &error), &error);
    }
}

void kl_tls_set_check(const struct kl_config *config, struct kl_findings *findings)
{
    const struct kl_node_config *node = kl_config_node(config);
    struct kl_tls_set *set = KL_NEW(struct kl_tls_set);
    kl_ref_init(&set->ref);
    KL_EACH(listener, node->listeners) {
        if (kl_protocol_has_tls(listener->protocol)) {
            check_listener(set, config, listener->name, KL_TLS_SERVER, findings);
        }
    }
    if (!node->is_controller && kl_protocol_has_tls(node->controller_protocol)) {
        check_listener(set, config, node->controller_listener_name, KL_TLS_CLIENT, findings);
    }
    if (node->http_has_tls) {
        check_listener(set, config, KL_HTTP_LISTENER_NAME, KL_TLS_SERVER, findings);
    }
    kl_tls_set_release(set);
}

struct kl_tls_set *kl_tls_set_retain(struct kl_tls_set *set)
{
    if (set) {
        kl_ref_acquire(&set->ref);
    }
    return set;
}

void kl_tls_set_release(struct kl_tls_set *set)
{
    if (!set || !kl_ref_release(&set->ref)) {
        return;
    }
    KL_EACH(entry, set->entries) {
        kl_tls_context_release(entry->server);
        kl_tls_context_release(entry->client);
        free(entry->listener);
    }
    KL_VEC_FINI(&set->entries);
    free(set);
}
