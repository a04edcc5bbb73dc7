/* Builds the JSON of the /connections page from the socket servers' status. */
#include "http/connections_page.h"

#include "klamm/base/json.h"
#include "klamm/base/vec.h"
#include "klamm/net/status.h"

static json_t *limit_of(int32_t limit)
{
    return limit == KL_SOCKET_SERVER_UNLIMITED ? json_null() : json_integer(limit);
}

static json_t *top_of(struct kl_socket_server_top top)
{
    json_t *array = json_array();
    KL_EACH(entry, top) {
        json_array_append_new(array, json_pack("{s:o, s:o}", "name", kl_json_text(entry->name),
                                               "connections", kl_json_count(entry->connections)));
    }
    return array;
}

static json_t *listener_of(const struct kl_listener_status *listener)
{
    json_t *object = json_object();
    json_object_set_new(object, "name", json_string(listener->name));
    json_object_set_new(object, "protocol", json_string(listener->protocol));
    json_object_set_new(object, "host", json_string(listener->host));
    json_object_set_new(object, "port", json_integer(listener->port));
    json_object_set_new(object, "protected", json_boolean(listener->is_protected));
    json_object_set_new(object, "accepting", json_boolean(listener->is_accepting));
    json_object_set_new(object, "stopped_by",
                        listener->stopped_by ? json_string(listener->stopped_by) : json_null());
    json_object_set_new(object, "connections", kl_json_count(listener->connections));
    json_object_set_new(object, "backlog", kl_json_count(listener->backlog));
    json_object_set_new(object, "max_connections", limit_of(listener->max_connections));
    json_object_set_new(object, "max_creation_rate", limit_of(listener->max_creation_rate));
    json_object_set_new(object, "max_idle_ms",
                        listener->max_idle_ms < 0 ? json_null()
                                                  : json_integer(listener->max_idle_ms));
    json_object_set_new(object, "blocked_seconds", json_real(listener->blocked_seconds));
    json_object_set_new(object, "blocked_now_seconds", json_real(listener->blocked_now_seconds));
    json_object_set_new(object, "refused", json_integer(listener->refused_count));
    json_object_set_new(object, "evicted", json_integer(listener->evicted_count));
    json_object_set_new(object, "top_addresses", top_of(listener->addresses));
    json_object_set_new(object, "top_client_ids", top_of(listener->client_ids));
    json_object_set_new(object, "top_software", top_of(listener->software));
    return object;
}

static json_t *server_of(struct kl_socket_server *socket_server)
{
    if (!socket_server) {
        return json_null();
    }
    struct kl_arena arena = { 0 };
    struct kl_socket_server_status status;
    kl_socket_server_describe(socket_server, &arena, &status);

    json_t *listeners = json_array();
    KL_EACH(listener, status.listeners) {
        json_array_append_new(listeners, listener_of(listener));
    }
    json_t *object = json_object();
    json_object_set_new(object, "connections", kl_json_count(status.connections));
    json_object_set_new(object, "max_connections", limit_of(status.max_connections));
    json_object_set_new(object, "max_connections_is_derived", json_boolean(status.is_max_derived));
    json_object_set_new(object, "max_connections_per_ip", limit_of(status.max_connections_per_ip));
    json_object_set_new(object, "per_ip_overrides", kl_json_count(status.ip_override_count));
    json_object_set_new(object, "per_ip_rate_quotas", kl_json_count(status.ip_rate_count));
    json_object_set_new(object, "max_creation_rate", limit_of(status.max_creation_rate));
    json_object_set_new(object, "buffered_bytes", kl_json_count(status.buffered_bytes));
    json_object_set_new(object, "max_buffered_bytes", kl_json_count(status.max_buffered_bytes));
    json_object_set_new(object, "listeners", listeners);
    kl_arena_fini(&arena);
    return object;
}

void kl_http_describe_connections(struct kl_socket_server *broker_socket_server,
                                  struct kl_socket_server *controller_socket_server,
                                  struct kl_buf *out)
{
    json_t *page = json_object();
    json_object_set_new(page, "broker", server_of(broker_socket_server));
    json_object_set_new(page, "controller", server_of(controller_socket_server));
    kl_json_write(out, page, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(page);
}
