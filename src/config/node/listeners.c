/* Derives a node's listeners from the six settings that describe them. */

#include <ctype.h>

#include "klamm/config/system_properties.h"
#include "node/address.h"
#include "node/host_name.h"
#include "snapshot.h"
#include "validation/value.h"

static const char *const protocol_names[] = {
    [KL_PROTOCOL_PLAINTEXT] = "PLAINTEXT",
    [KL_PROTOCOL_SSL] = "SSL",
    [KL_PROTOCOL_SASL_PLAINTEXT] = "SASL_PLAINTEXT",
    [KL_PROTOCOL_SASL_SSL] = "SASL_SSL",
};

const char *kl_security_protocol_name(enum kl_security_protocol protocol)
{
    return protocol_names[protocol];
}

const struct kl_listener_config *kl_node_listener(const struct kl_node_config *node,
                                                  const char *name)
{
    KL_EACH(listener, node->listeners) {
        if (kl_str_is_nocase(kl_str_from(name), listener->name)) {
            return listener;
        }
    }
    return NULL;
}

struct mapping {
    const char *name;
    enum kl_security_protocol protocol;
};

struct draft {
    struct kl_config *config;
    struct kl_error *error;
    struct kl_str_list controller_names;
    struct kl_listener_config *listeners; /* The node's listeners, still writable. */
    struct {
        struct mapping *items;
        size_t count;
    } map;
};

/* NULL unless text is a valid name. */
static const char *parse_name(struct kl_str text, struct kl_arena *arena)
{
    char *name = kl_arena_calloc(arena, text.size + 1, 1);
    for (size_t i = 0; i < text.size; i++) {
        if (!isalnum((unsigned char)text.data[i]) && !strchr("_-.", text.data[i])) {
            return NULL;
        }
        name[i] = (char)toupper((unsigned char)text.data[i]);
    }
    return text.size > 0 ? name : NULL;
}

static bool parse_mapping(struct kl_str text, struct kl_arena *arena, struct mapping *mapping)
{
    struct kl_str name;
    if (!kl_str_split(&text, ':', &name)) {
        return false;
    }
    mapping->name = parse_name(kl_str_trim(name), arena);
    for (size_t i = 0; i < KL_COUNT_OF(protocol_names); i++) {
        if (kl_str_is_nocase(kl_str_trim(text), protocol_names[i])) {
            mapping->protocol = (enum kl_security_protocol)i;
            return mapping->name != NULL;
        }
    }
    return false;
}

static const struct mapping *find_mapping(const struct draft *draft, const char *name)
{
    KL_EACH(mapping, draft->map) {
        if (strcmp(mapping->name, name) == 0) {
            return mapping;
        }
    }
    return NULL;
}

static enum kl_status parse_map(struct draft *draft)
{
    const enum kl_setting id = KL_SET_LISTENER_SECURITY_PROTOCOL_MAP;
    struct kl_arena *arena = &draft->config->arena;
    const struct kl_str_list entries =
        kl_list_split(kl_str_from(kl_config_text(draft->config, id)), arena);
    draft->map.items = KL_ARENA_ARRAY(arena, struct mapping, entries.count);

    KL_EACH(entry, entries) {
        struct mapping mapping;
        if (!parse_mapping(*entry, arena, &mapping)) {
            return kl_config_reject(draft->config, id, draft->error,
                                    "\"%s\" must be NAME:PROTOCOL, with one of PLAINTEXT, SSL, "
                                    "SASL_PLAINTEXT, SASL_SSL",
                                    entry->data);
        }
        const struct mapping *earlier = find_mapping(draft, mapping.name);
        if (earlier && earlier->protocol != mapping.protocol) {
            return kl_config_reject(draft->config, id, draft->error, "gives %s two protocols",
                                    mapping.name);
        }
        draft->map.items[draft->map.count++] = mapping;
    }
    return KL_OK;
}

/* As in Kafka, a controller listener defaults to PLAINTEXT, with no entry in
 * listener.security.protocol.map, as long as no other listener is secured. */
static bool is_implicitly_plaintext(const struct draft *draft, const char *name)
{
    if (kl_config_is_set(draft->config, KL_SET_LISTENER_SECURITY_PROTOCOL_MAP) ||
        !kl_list_has_nocase(draft->controller_names, name)) {
        return false;
    }
    KL_EACH(entry, kl_config_value(draft->config, KL_SET_LISTENERS)->list) {
        if (strncasecmp(entry->data, "SSL", 3) == 0 || strncasecmp(entry->data, "SASL", 4) == 0) {
            return false;
        }
    }
    return true;
}

static enum kl_status find_protocol(struct draft *draft, const char *name,
                                    enum kl_security_protocol *protocol)
{
    const struct mapping *mapping = find_mapping(draft, name);
    if (!mapping && !is_implicitly_plaintext(draft, name)) {
        return kl_config_reject(draft->config, KL_SET_LISTENER_SECURITY_PROTOCOL_MAP, draft->error,
                                "must give the protocol of listener %s, as in %s:PLAINTEXT", name,
                                name);
    }
    *protocol = mapping ? mapping->protocol : KL_PROTOCOL_PLAINTEXT;
    return KL_OK;
}

static enum kl_status parse_endpoint(struct draft *draft, enum kl_setting id, struct kl_str text,
                                     const char **name, struct kl_host_port *address)
{
    struct kl_arena *arena = &draft->config->arena;
    const char *mark = strstr(text.data, "://");
    *name =
        mark ? parse_name((struct kl_str){ text.data, (size_t)(mark - text.data) }, arena) : NULL;
    if (*name && kl_host_port_parse(kl_str_from(mark + 3), arena, address)) {
        return KL_OK;
    }
    kl_config_reject(draft->config, id, draft->error,
                     "\"%s\" must be NAME://host:port, with a port up to 65535", text.data);
    return KL_INVALID;
}

static bool binds_all_interfaces(const char *host)
{
    return *host == '\0' || kl_host_is_wildcard(host);
}

static bool would_collide(struct kl_host_port a, struct kl_host_port b)
{
    if (a.port != b.port || a.port == 0) {
        return false;
    }
    const bool is_same_family = !strchr(a.host, ':') == !strchr(b.host, ':');
    return *a.host == '\0' || *b.host == '\0' || strcasecmp(a.host, b.host) == 0 ||
           (is_same_family && (binds_all_interfaces(a.host) || binds_all_interfaces(b.host)));
}

static enum kl_status add_listener(struct draft *draft, struct kl_str text)
{
    struct kl_node_config *node = &draft->config->node;
    struct kl_listener_config listener = { 0 };
    const enum kl_status status =
        parse_endpoint(draft, KL_SET_LISTENERS, text, &listener.name, &listener.bind);
    if (status != KL_OK) {
        return status;
    }
    KL_EACH(other, node->listeners) {
        if (strcmp(other->name, listener.name) == 0) {
            return kl_config_reject(draft->config, KL_SET_LISTENERS, draft->error, "names %s twice",
                                    listener.name);
        }
        if (would_collide(other->bind, listener.bind)) {
            return kl_config_reject(draft->config, KL_SET_LISTENERS, draft->error,
                                    "%s and %s cannot share port %u", other->name, listener.name,
                                    listener.bind.port);
        }
    }
    listener.is_controller = kl_list_has_nocase(draft->controller_names, listener.name);
    if (listener.is_controller ? !node->is_controller : !node->is_broker) {
        return kl_config_reject(draft->config, KL_SET_LISTENERS, draft->error,
                                "%s is %s controller.listener.names, but this node is not a %s",
                                listener.name, listener.is_controller ? "in" : "not in",
                                listener.is_controller ? "controller" : "broker");
    }
    struct kl_listener_config *added = &draft->listeners[node->listeners.count++];
    *added = listener;
    return find_protocol(draft, added->name, &added->protocol);
}

/* The host to bind, where an empty one is every interface for IPv4 and IPv6. As in Java, 0.0.0.0
 * means that too, unless an IPv6 listener shares its port (KIP-797), and java.net.preferIPv4Stack
 * limits both to IPv4. */
static const char *host_to_bind(const struct kl_node_config *node,
                                const struct kl_listener_config *listener)
{
    if (*listener->bind.host && strcmp(listener->bind.host, "0.0.0.0") != 0) {
        return listener->bind.host;
    }
    bool is_ipv4_only = kl_system_property_lists("java.net.preferIPv4Stack", "true");
    KL_EACH(other, node->listeners) {
        is_ipv4_only |=
            other != listener && other->bind.port == listener->bind.port && other->bind.port != 0;
    }
    return is_ipv4_only ? "0.0.0.0" : "";
}

static enum kl_status parse_listeners(struct draft *draft)
{
    struct kl_config *config = draft->config;
    const struct kl_str_list entries = kl_config_list(config, KL_SET_LISTENERS);
    if (entries.count == 0) {
        return kl_config_reject(config, KL_SET_LISTENERS, draft->error, "must not be empty");
    }
    draft->listeners = KL_ARENA_ARRAY(&config->arena, struct kl_listener_config, entries.count);
    config->node.listeners.items = draft->listeners;
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < entries.count && status == KL_OK; i++) {
        status = add_listener(draft, entries.items[i]);
    }
    for (size_t i = 0; i < config->node.listeners.count; i++) {
        draft->listeners[i].bind.host = host_to_bind(&config->node, &draft->listeners[i]);
    }
    return status;
}

static enum kl_status add_advertised(struct draft *draft, struct kl_str text)
{
    const enum kl_setting id = KL_SET_ADVERTISED_LISTENERS;
    const char *name;
    struct kl_host_port address;
    const enum kl_status status = parse_endpoint(draft, id, text, &name, &address);
    if (status != KL_OK) {
        return status;
    }
    const struct kl_listener_config *found = kl_node_listener(&draft->config->node, name);
    if (!found) {
        return kl_list_has_nocase(draft->controller_names, name)
                   ? KL_OK
                   : kl_config_reject(draft->config, id, draft->error,
                                      "%s is not among the listeners", name);
    }
    if (found->is_advertised) {
        return kl_config_reject(draft->config, id, draft->error, "names %s twice", name);
    }
    if (kl_host_is_wildcard(address.host)) {
        return kl_config_reject(draft->config, id, draft->error,
                                "nobody can connect to %s; give %s a real host name or address",
                                address.host, name);
    }
    struct kl_listener_config *listener = &draft->listeners[found - draft->listeners];
    listener->advertised = address;
    listener->is_advertised = true;
    return KL_OK;
}

static enum kl_status parse_advertised(struct draft *draft)
{
    struct kl_config *config = draft->config;
    const struct kl_str_list entries = kl_config_list(config, KL_SET_ADVERTISED_LISTENERS);
    KL_EACH(entry, entries) {
        const enum kl_status status = add_advertised(draft, *entry);
        if (status != KL_OK) {
            return status;
        }
    }
    for (size_t i = 0; i < config->node.listeners.count; i++) {
        struct kl_listener_config *listener = &draft->listeners[i];
        if (!listener->is_advertised) {
            listener->advertised = listener->bind;
            listener->is_advertised = entries.count == 0 || listener->is_controller;
        }
        if (binds_all_interfaces(listener->advertised.host)) {
            if (listener->is_advertised && config->may_look_up_host) {
                kl_host_name_look_up();
            }
            listener->advertised.host = listener->is_advertised ? kl_host_name() : "localhost";
        }
    }
    return KL_OK;
}

static enum kl_status choose_controller_listener(struct draft *draft)
{
    const enum kl_setting id = KL_SET_CONTROLLER_LISTENER_NAMES;
    struct kl_node_config *node = &draft->config->node;
    KL_EACH(name, draft->controller_names) {
        if (node->is_controller && !kl_node_listener(node, name->data)) {
            return kl_config_reject(draft->config, id, draft->error,
                                    "%s is not among the listeners", name->data);
        }
    }
    if (draft->controller_names.count == 0) {
        return KL_OK;
    }
    const struct kl_str first = draft->controller_names.items[0];
    node->controller_listener_name = parse_name(first, &draft->config->arena);
    if (!node->controller_listener_name) {
        return kl_config_reject(draft->config, id, draft->error, "\"%s\" is not a listener's name",
                                first.data);
    }
    return find_protocol(draft, node->controller_listener_name, &node->controller_protocol);
}

/* If exactly one broker listener is advertised, returns it as the default inter-broker listener. */
static const struct kl_listener_config *sole_candidate(const struct kl_node_config *node)
{
    const struct kl_listener_config *found = NULL;
    KL_EACH(listener, node->listeners) {
        if (!listener->is_controller && listener->is_advertised) {
            if (found) {
                return NULL;
            }
            found = listener;
        }
    }
    return found;
}

static enum kl_status choose_inter_broker_listener(struct draft *draft)
{
    struct kl_config *config = draft->config;
    const enum kl_setting by_name = KL_SET_INTER_BROKER_LISTENER_NAME;
    const enum kl_setting by_protocol = KL_SET_SECURITY_INTER_BROKER_PROTOCOL;
    if (!config->node.is_broker) {
        return KL_OK;
    }
    if (kl_config_is_set(config, by_name) && kl_config_is_set(config, by_protocol)) {
        return kl_config_reject(config, by_protocol, draft->error,
                                "cannot be set together with inter.broker.listener.name");
    }
    const enum kl_setting id = kl_config_is_set(config, by_name) ? by_name : by_protocol;
    const char *name = kl_config_text(config, id);
    const struct kl_listener_config *listener = kl_node_listener(&config->node, name);
    if (!listener && !kl_config_is_set(config, id)) {
        listener = sole_candidate(&config->node);
        if (!listener) {
            return kl_config_reject(config, by_name, draft->error,
                                    "must name the advertised listener on which brokers reach "
                                    "each other");
        }
    }
    if (!listener || listener->is_controller || !listener->is_advertised) {
        return kl_config_reject(config, id, draft->error,
                                "\"%s\" must be an advertised listener that is not a controller's",
                                name);
    }
    config->node.inter_broker_listener = listener;
    return KL_OK;
}

enum kl_status kl_config_derive_listeners(struct kl_config *config, struct kl_error *error)
{
    static enum kl_status (*const steps[])(struct draft *) = {
        parse_map,
        parse_listeners,
        parse_advertised,
        choose_controller_listener,
        choose_inter_broker_listener,
    };
    struct draft draft = {
        .config = config,
        .error = error,
        .controller_names = kl_config_list(config, KL_SET_CONTROLLER_LISTENER_NAMES),
    };
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < KL_COUNT_OF(steps) && status == KL_OK; i++) {
        status = steps[i](&draft);
    }
    return status;
}
