/* Merges the dynamic broker configs in the metadata into the node's published config, and logs the
 * changes. */
#include "reconfigure.h"

#include "klamm/base/logging.h"
#include "klamm/base/vec.h"
#include "klamm/config/dynamic.h"
#include "klamm/metadata/properties.h"
#include "klamm/net/socket_server.h"

#define CLUSTER_DEFAULT (-1)

struct layer {
    const char *scope;
    const struct kl_config_image *before;
    const struct kl_config_image *after;
};

static struct layer compare(const struct kl_image *before, const struct kl_image *after,
                            int32_t broker_id)
{
    return (struct layer){
        .scope = broker_id == CLUSTER_DEFAULT ? "the cluster" : "this node",
        .before = before ? kl_image_broker_config(before, broker_id) : NULL,
        .after = kl_image_broker_config(after, broker_id),
    };
}

static void report_changes(const struct layer *layer, struct kl_arena *arena)
{
    const struct kl_properties old_values = kl_config_image_properties(layer->before, arena);
    KL_EACH(old, old_values) {
        if (!kl_config_image_get(layer->after, old->key).data) {
            KL_INFO(CONFIG, "%s is no longer set for %s", old->key.data, layer->scope);
        }
    }
    const struct kl_properties new_values = kl_config_image_properties(layer->after, arena);
    KL_EACH(now, new_values) {
        const struct kl_str old = kl_config_image_get(layer->before, now->key);
        if (!old.data || !kl_str_equal(old, now->value)) {
            KL_INFO(CONFIG, "%s is set to %s for %s", now->key.data,
                    kl_config_key_is_sensitive(now->key) ? "a hidden value" : now->value.data,
                    layer->scope);
        }
    }
}

bool kl_reconfigure(struct kl_rcu_pointer *settings, const struct kl_image *before,
                    const struct kl_image *after, bool is_forced)
{
    const struct kl_config *current = kl_rcu_read(settings);
    const struct layer cluster = compare(before, after, CLUSTER_DEFAULT);
    const struct layer own = compare(before, after, kl_config_node(current)->id);
    if (!is_forced && cluster.before == cluster.after && own.before == own.after) {
        return false;
    }

    /* A new config is published even if a value was only set to what it already was, because that
     * is how an operator asks for a key store to be reloaded. */
    struct kl_arena arena = { 0 };
    report_changes(&cluster, &arena);
    report_changes(&own, &arena);
    kl_rcu_publish(
        settings, kl_config_with_dynamic(current, kl_config_image_properties(cluster.after, &arena),
                                         kl_config_image_properties(own.after, &arena)));
    kl_arena_fini(&arena);
    return true;
}

bool kl_reconfigure_security(struct kl_rcu_pointer *settings, const struct kl_image *image)
{
    const struct kl_config *current = kl_rcu_read(settings);
    struct kl_arena arena = { 0 };
    const struct kl_properties own = kl_config_image_properties(
        kl_image_broker_config(image, kl_config_node(current)->id), &arena);
    struct kl_property *items = KL_ARENA_ARRAY(&arena, struct kl_property, own.count);
    size_t count = 0;
    KL_EACH(property, own) {
        if (kl_socket_server_is_security_key(property->key)) {
            items[count++] = *property;
        }
    }
    if (count > 0) {
        kl_rcu_publish(settings, kl_config_with_dynamic(current, (struct kl_properties){ 0 },
                                                        (struct kl_properties){ items, count }));
    }
    kl_arena_fini(&arena);
    return count > 0;
}
