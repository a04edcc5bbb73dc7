/* Handles ApiVersions, which lists the API versions and the features that this node supports. */
#include "klamm/protocol/messages/api_versions.h"

#include <ctype.h>

#include "discovery.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"
#include "klamm/net/call.h"
#include "table.h"

#define FIRST_VERSION_WITH_SOFTWARE 3
#define FIRST_VERSION_WITH_LEVEL_ZERO 4

/* Returns whether label is a valid client software name or version: letters and digits, with dashes
 * and dots allowed except at either end (KIP-511). */
static bool is_software_label(struct kl_str label)
{
    for (size_t i = 0; i < label.size; i++) {
        const char c = label.data[i];
        const bool is_inside = i > 0 && i + 1 < label.size;
        if (!isalnum((unsigned char)c) && !(is_inside && (c == '-' || c == '.'))) {
            return false;
        }
    }
    return label.size > 0;
}

static enum kl_wire_error check(const struct kl_request *request)
{
    const struct kl_api_versions_request *body = request->body;
    if (request->version >= FIRST_VERSION_WITH_SOFTWARE &&
        !(is_software_label(body->client_software_name) &&
          is_software_label(body->client_software_version))) {
        return KL_WIRE_INVALID_REQUEST;
    }

    /* A client may send the cluster id and node id that it expects, to detect that the address now
     * belongs to a different node (KIP-1242). */
    const bool expects_cluster = body->cluster_id.data != NULL;
    if (expects_cluster != (body->node_id != -1)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    if (expects_cluster && !request->is_on_controller &&
        (body->node_id != request->services->node_id ||
         !kl_str_is(body->cluster_id, kl_request_cluster_id(request)))) {
        return KL_WIRE_REBOOTSTRAP_REQUIRED;
    }
    return KL_WIRE_NONE;
}

static void add_apis(const struct kl_request *request, struct kl_api_versions_response *response)
{
    const struct kl_routes routes =
        kl_routes_of(request->is_on_controller ? KL_ON_CONTROLLER : KL_ON_BROKER);
    response->api_keys = kl_api_versions_response_api_key_array(request->arena, routes.count);
    response->api_keys.count = 0;
    /* Kafka's clients are offered only the APIs that Kafka defines. */
    const struct kl_api_versions_request *body = request->body;
    const bool lists_extensions =
        request->is_on_controller || kl_str_is(body->client_software_name, "klamm");
    KL_EACH(route, routes) {
        const int16_t key = route->api->schema->key;
        if (key >= KL_FIRST_PRIVATE_API_KEY &&
            !(lists_extensions && route->api->is_advertised_extension)) {
            continue;
        }
        response->api_keys.items[response->api_keys.count++] =
            (struct kl_api_versions_response_api_key){
                .api_key = key,
                /* Older librdkafka disables compression unless Produce v0 is advertised. So, like
                 * Kafka, advertise that version without serving it. */
                .min_version = key == KL_API_PRODUCE ? 0 : route->api->versions.min,
                .max_version = route->api->versions.max,
            };
    }
}

static void add_features(const struct kl_request *request,
                         struct kl_api_versions_response *response)
{
    for (const struct kl_feature *feature = kl_features; feature < kl_features + kl_feature_count;
         feature++) {
        /* A client that sends a version before 4 fails on a feature whose minimum level is 0, so
         * such features are omitted for it. */
        if (!feature->is_registration_only &&
            (feature->min_level > 0 || request->version >= FIRST_VERSION_WITH_LEVEL_ZERO)) {
            *kl_api_versions_response_supported_feature_push(request->arena,
                                                             &response->supported_features) =
                (struct kl_api_versions_response_supported_feature){
                    .name = kl_str_from(feature->name),
                    .min_version = feature->min_level,
                    .max_version = feature->max_level,
                };
        }
    }
    const struct kl_image *image = kl_request_image(request);
    response->finalized_features_epoch = image->offset;
    KL_TREE_EACH(struct kl_feature_image, feature, &image->features) {
        *kl_api_versions_response_finalized_feature_push(request->arena,
                                                         &response->finalized_features) =
            (struct kl_api_versions_response_finalized_feature){
                .name = feature->name,
                .min_version_level = feature->level,
                .max_version_level = feature->level,
            };
    }
}

void kl_api_api_versions(struct kl_request *request)
{
    const struct kl_api_versions_request *body = request->body;
    struct kl_api_versions_response response = kl_api_versions_response_defaults;
    response.error_code = check(request);
    if (response.error_code == KL_WIRE_NONE) {
        kl_call_set_client_software(request->call, body->client_software_name,
                                    body->client_software_version);
        add_apis(request, &response);
        add_features(request, &response);
    }
    kl_request_finish(request, &response);
}

void kl_api_versions_refuse_version(struct kl_request *request, struct kl_versions served)
{
    struct kl_api_versions_response_api_key own = {
        .api_key = KL_API_API_VERSIONS,
        .min_version = served.min,
        .max_version = served.max,
    };
    struct kl_api_versions_response response = kl_api_versions_response_defaults;
    response.error_code = KL_WIRE_UNSUPPORTED_VERSION;
    response.api_keys =
        (struct kl_api_versions_response_api_key_array){ .items = &own, .count = 1 };
    request->version = 0; /* Every client can decode a version 0 response. */
    kl_request_finish(request, &response);
}
