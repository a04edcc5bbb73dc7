/* Derives a node's id, roles, voters and directories from its settings, and cross-checks them. */
#include "klamm/config/node.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>
#include <unistd.h>

#include "node/address.h"
#include "snapshot.h"
#include "validation/value.h"

/* Nothing limits the rate of guesses, so the token must be too long to guess. */
#define MIN_HTTP_TOKEN_SIZE 16

const struct kl_node_config *kl_config_node(const struct kl_config *config)
{
    return &config->node;
}

/* NULL for a setting that is empty. */
static const char *text_or_null(const struct kl_config *config, enum kl_setting id)
{
    const char *text = kl_config_text(config, id);
    return text && *text ? text : NULL;
}

static enum kl_status derive_identity(struct kl_config *config, struct kl_error *error)
{
    struct kl_node_config *node = &config->node;
    const struct kl_str_list roles = kl_config_list(config, KL_SET_PROCESS_ROLES);
    if (roles.count == 0) {
        return kl_config_reject(config, KL_SET_PROCESS_ROLES, error,
                                "must be broker, controller or both");
    }
    node->is_broker = kl_list_has_nocase(roles, "broker");
    node->is_controller = kl_list_has_nocase(roles, "controller");
    node->rack = text_or_null(config, KL_SET_BROKER_RACK);

    /* broker.id has -1 for "not set". */
    struct kl_value *id = &config->values[KL_SET_NODE_ID];
    const struct kl_value *old_id = kl_config_value(config, KL_SET_BROKER_ID);
    if (!id->text || id->number < 0) {
        if (kl_config_is_set(config, KL_SET_PROCESS_ROLES)) {
            return kl_config_reject(config, KL_SET_NODE_ID, error,
                                    "must be set, to 0 or more, when process.roles is");
        }
        *id = (struct kl_value){ .text = "1", .number = 1, .source = KL_SOURCE_DEFAULT };
        config->defaults[KL_SET_NODE_ID] = *id;
    } else if (old_id->text && old_id->number >= 0 && old_id->number != id->number) {
        return kl_config_reject(config, KL_SET_BROKER_ID, error, "must equal node.id, which is %s",
                                id->text);
    }
    node->id = (int32_t)id->number;
    return KL_OK;
}

static bool parse_voter(struct kl_str text, bool has_id, struct kl_arena *arena,
                        struct kl_voter_config *voter)
{
    int64_t id = -1;
    struct kl_str id_text;
    if (has_id && (!kl_str_split(&text, '@', &id_text) || !kl_str_to_i64(id_text, &id) || id < 0 ||
                   id > INT32_MAX)) {
        return false;
    }
    voter->id = (int32_t)id;
    return kl_host_port_parse(text, arena, &voter->address) && *voter->address.host;
}

static enum kl_status parse_voters(struct kl_config *config, enum kl_setting id,
                                   struct kl_error *error)
{
    const bool has_ids = id == KL_SET_CONTROLLER_QUORUM_VOTERS;
    const struct kl_str_list entries = kl_config_list(config, id);
    struct kl_voter_config *voters =
        KL_ARENA_ARRAY(&config->arena, struct kl_voter_config, entries.count);

    for (size_t i = 0; i < entries.count; i++) {
        if (!parse_voter(entries.items[i], has_ids, &config->arena, &voters[i])) {
            return kl_config_reject(config, id, error, "\"%s\" must be %shost:port",
                                    entries.items[i].data, has_ids ? "id@" : "");
        }
        for (size_t earlier = 0; has_ids && earlier < i; earlier++) {
            if (voters[earlier].id == voters[i].id) {
                return kl_config_reject(config, id, error, "names node %d twice", voters[i].id);
            }
        }
    }
    config->node.voters.items = voters;
    config->node.voters.count = entries.count;
    return KL_OK;
}

static enum kl_status check_static_voters(struct kl_config *config, struct kl_error *error)
{
    struct kl_node_config *node = &config->node;
    bool is_voter = false;
    KL_EACH(voter, node->voters) {
        is_voter |= voter->id == node->id;
    }
    if (is_voter != node->is_controller) {
        return kl_config_reject(config, KL_SET_CONTROLLER_QUORUM_VOTERS, error,
                                "must %sinclude node %d, since it is %sa controller",
                                is_voter ? "not " : "", node->id, is_voter ? "not " : "");
    }
    node->has_static_voters = true;
    node->is_sole_voter = is_voter && node->voters.count == 1;
    return KL_OK;
}

static bool is_loopback_address(const char *host)
{
    struct in_addr v4;
    return strcmp(host, "::1") == 0 ||
           (inet_pton(AF_INET, host, &v4) == 1 && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool names_this_machine(const char *host)
{
    char name[HOST_NAME_MAX + 1] = "";
    return kl_host_is_wildcard(host) ||
           (gethostname(name, HOST_NAME_MAX) == 0 && strcasecmp(host, name) == 0);
}

/* Whether connecting to host reaches a socket that is bound to bound_host. Two loopback
 * addresses differ, because nodes on one machine may each bind the same port on an address of
 * their own. */
static bool reaches_socket(const char *host, const char *bound_host)
{
    const bool binds_all = !*bound_host || kl_host_is_wildcard(bound_host);
    if (strcasecmp(host, bound_host) == 0 || (binds_all && names_this_machine(host))) {
        return true;
    }
    if (strcasecmp(host, "localhost") == 0) {
        return !is_loopback_address(bound_host) || strcmp(bound_host, "127.0.0.1") == 0 ||
               strcmp(bound_host, "::1") == 0;
    }
    return is_loopback_address(host) && !is_loopback_address(bound_host);
}

/* Whether the address is one of this node's controller listeners. Mistaking another node's
 * address for ours would bootstrap a second cluster, so this compares only the names in the
 * settings, and resolves none. */
static bool is_own_address(const struct kl_node_config *node, struct kl_host_port address)
{
    KL_EACH(listener, node->listeners) {
        const bool is_bound = address.port == listener->bind.port &&
                              reaches_socket(address.host, listener->bind.host);
        const bool is_advertised = address.port == listener->advertised.port &&
                                   strcasecmp(address.host, listener->advertised.host) == 0;
        if (listener->is_controller && (is_bound || is_advertised)) {
            return true;
        }
    }
    return false;
}

static bool names_only_itself(const struct kl_node_config *node)
{
    KL_EACH(server, node->voters) {
        if (!is_own_address(node, server->address)) {
            return false;
        }
    }
    return true;
}

static void become_sole_voter(struct kl_config *config)
{
    struct kl_node_config *node = &config->node;
    struct kl_voter_config *self = KL_ARENA_NEW(&config->arena, struct kl_voter_config);
    self->id = node->id;
    if (node->controller_listener_name) {
        self->address = kl_node_listener(node, node->controller_listener_name)->advertised;
    }
    node->voters.items = self;
    node->voters.count = 1;
    node->is_sole_voter = true;
}

static enum kl_status derive_voters(struct kl_config *config, struct kl_error *error)
{
    const struct kl_node_config *node = &config->node;
    const bool is_static = kl_config_list(config, KL_SET_CONTROLLER_QUORUM_VOTERS).count > 0;
    enum kl_status status = parse_voters(config, KL_SET_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS, error);
    if (status == KL_OK && is_static) {
        status = parse_voters(config, KL_SET_CONTROLLER_QUORUM_VOTERS, error);
    }
    if (status != KL_OK) {
        return status;
    }
    if (is_static) {
        return check_static_voters(config, error);
    }
    if (node->is_controller && names_only_itself(node)) {
        become_sole_voter(config);
    }
    if (node->voters.count == 0) {
        return kl_config_reject(config, KL_SET_CONTROLLER_QUORUM_VOTERS, error,
                                "a broker needs this or controller.quorum.bootstrap.servers to "
                                "find its controller");
    }
    return KL_OK;
}

static enum kl_status check_membership(struct kl_config *config, struct kl_error *error)
{
    const struct kl_node_config *node = &config->node;
    if (node->is_broker && node->is_sole_voter) {
        return KL_OK;
    }
    if (!kl_config_is_set(config, KL_SET_PROCESS_ROLES)) {
        return kl_config_reject(config, KL_SET_PROCESS_ROLES, error,
                                "must be set when there are several voters");
    }
    if (!node->controller_listener_name) {
        return kl_config_reject(config, KL_SET_CONTROLLER_LISTENER_NAMES, error,
                                "must name the listener on which controllers are reached");
    }
    return KL_OK;
}

static const char *without_trailing_slash(struct kl_str path, struct kl_arena *arena)
{
    while (path.size > 1 && path.data[path.size - 1] == '/') {
        path.size--;
    }
    return kl_arena_str(arena, path).data;
}

static enum kl_status derive_directories(struct kl_config *config, struct kl_error *error)
{
    const struct kl_str_list entries = kl_config_list(config, KL_SET_LOG_DIRS);
    if (entries.count == 0) {
        return kl_config_reject(config, KL_SET_LOG_DIRS, error, "must name a directory");
    }
    const char **dirs = KL_ARENA_ARRAY(&config->arena, const char *, entries.count);
    for (size_t i = 0; i < entries.count; i++) {
        dirs[i] = without_trailing_slash(entries.items[i], &config->arena);
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(dirs[earlier], dirs[i]) == 0) {
                return kl_config_reject(config, KL_SET_LOG_DIRS, error, "names %s twice", dirs[i]);
            }
        }
    }
    const char *metadata_dir = text_or_null(config, KL_SET_METADATA_LOG_DIR);
    config->node.log_dirs.items = dirs;
    config->node.log_dirs.count = entries.count;
    config->node.metadata_log_dir =
        metadata_dir ? without_trailing_slash(kl_str_from(metadata_dir), &config->arena) : dirs[0];
    return KL_OK;
}

static enum kl_status derive_cordons(struct kl_config *config, struct kl_error *error)
{
    const struct kl_str_list entries = kl_config_list(config, KL_SET_CORDONED_LOG_DIRS);
    const size_t count = config->node.log_dirs.count;
    bool *is_cordoned = KL_ARENA_ARRAY(&config->arena, bool, count);
    KL_EACH(entry, entries) {
        const bool is_all = entries.count == 1 && kl_str_is(*entry, "*");
        const char *path = without_trailing_slash(*entry, &config->arena);
        bool is_known = false;
        for (size_t i = 0; i < count; i++) {
            if (is_all || strcmp(config->node.log_dirs.items[i], path) == 0) {
                is_cordoned[i] = is_known = true;
            }
        }
        if (!is_known) {
            return kl_config_reject(config, KL_SET_CORDONED_LOG_DIRS, error,
                                    "must be * alone or some of log.dirs, and %s is neither", path);
        }
    }
    config->node.is_cordoned = is_cordoned;
    return KL_OK;
}

static enum kl_status derive_http(struct kl_config *config, struct kl_error *error)
{
    const char *text = text_or_null(config, KL_SET_HTTP_LISTENER);
    if (text && !kl_host_port_parse(kl_str_from(text), &config->arena, &config->node.http)) {
        return kl_config_reject(config, KL_SET_HTTP_LISTENER, error,
                                "must be host:port, or empty to turn HTTP off, not \"%s\"", text);
    }
    config->node.http_has_tls = text && kl_config_bool(config, KL_SET_HTTP_TLS);
    if (config->node.http_has_tls && kl_node_listener(&config->node, KL_HTTP_LISTENER_NAME)) {
        return kl_config_reject(config, KL_SET_HTTP_TLS, error,
                                "uses the settings of listener.name.http., so no entry of "
                                "listeners may be named " KL_HTTP_LISTENER_NAME);
    }
    const char *token = config->node.http_token = kl_config_text(config, KL_SET_HTTP_TOKEN);
    size_t size = 0;
    while (token && isgraph((unsigned char)token[size])) {
        size++;
    }
    /* An empty token is refused too, since an unset variable must not open the listener. */
    if (token && (token[size] || size < MIN_HTTP_TOKEN_SIZE)) {
        return kl_config_reject(config, KL_SET_HTTP_TOKEN, error,
                                "must be at least %d ASCII characters, without spaces",
                                MIN_HTTP_TOKEN_SIZE);
    }
    return KL_OK;
}

enum kl_status kl_config_derive_node(struct kl_config *config, struct kl_error *error)
{
    static enum kl_status (*const steps[])(struct kl_config *, struct kl_error *) = {
        derive_identity,  kl_config_derive_listeners, derive_voters,
        check_membership, derive_directories,         derive_cordons,
        derive_http,
    };
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < KL_COUNT_OF(steps) && status == KL_OK; i++) {
        status = steps[i](config, error);
    }
    return status;
}
