/* Handles ListConfigResources (KIP-1142). Version 0 lists only client metrics subscriptions. */
#include "configs.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/list_config_resources.h"

/* The resource type codes are distinct powers of two, so a set of types is a bit mask. */
#define ALL_TYPES                                                         \
    (KL_CONFIGS_OF_TOPIC | KL_CONFIGS_OF_BROKER | KL_CONFIGS_OF_LOGGERS | \
     KL_CONFIGS_OF_CLIENT_METRICS | KL_CONFIGS_OF_GROUP)

struct listing {
    struct kl_arena *arena;
    unsigned wanted_types;
    struct kl_list_config_resources_response response;
};

/* Returns the requested resource types as a bit mask, or 0 if the request names an unknown type. */
static unsigned wanted_types(const struct kl_request *request)
{
    const struct kl_list_config_resources_request *body = request->body;
    if (body->resource_types.count == 0) {
        return request->version == 0 ? KL_CONFIGS_OF_CLIENT_METRICS : ALL_TYPES;
    }
    unsigned wanted = 0;
    KL_EACH(type, body->resource_types) {
        const unsigned bit = (uint8_t)*type;
        if (!(bit & ALL_TYPES) || (bit & (bit - 1))) {
            return 0;
        }
        wanted |= bit;
    }
    return wanted;
}

static void add_if_wanted(struct listing *listing, int8_t type, struct kl_str name)
{
    if (listing->wanted_types & (uint8_t)type) {
        *kl_list_config_resources_response_resource_push(listing->arena,
                                                         &listing->response.config_resources) =
            (struct kl_list_config_resources_response_resource){ .resource_name = name,
                                                                 .resource_type = type };
    }
}

static void list(struct listing *listing, const struct kl_image *image, struct kl_str listener)
{
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        if (!broker->fenced && kl_node_image_endpoint(broker, listener)) {
            const struct kl_str id = kl_arena_format(listing->arena, "%d", broker->id);
            add_if_wanted(listing, KL_CONFIGS_OF_BROKER, id);
            add_if_wanted(listing, KL_CONFIGS_OF_LOGGERS, id);
        }
    }
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        add_if_wanted(listing, KL_CONFIGS_OF_TOPIC, topic->name);
    }
    KL_TREE_EACH(struct kl_config_image, config, &image->configs) {
        if (config->resource_type == KL_CONFIGS_OF_GROUP ||
            config->resource_type == KL_CONFIGS_OF_CLIENT_METRICS) {
            add_if_wanted(listing, config->resource_type, config->resource_name);
        }
    }
}

void kl_api_list_config_resources(struct kl_request *request)
{
    struct listing listing = {
        .arena = request->arena,
        .wanted_types = wanted_types(request),
        .response = kl_list_config_resources_response_defaults,
    };
    if (!kl_request_authorize_cluster(request, KL_ACL_DESCRIBE_CONFIGS)) {
        listing.response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    } else if (listing.wanted_types == 0) {
        listing.response.error_code = KL_WIRE_UNSUPPORTED_VERSION;
    } else {
        list(&listing, kl_request_image(request), request->listener);
    }
    kl_request_finish(request, &listing.response);
}
