/* Handles DescribeClientQuotas from this broker's metadata image. */
#include "describe.h"

#include "klamm/controller/operation.h"
#include "klamm/protocol/messages/describe_client_quotas.h"

/* A filter component's match types, with the codes that they have in Kafka's protocol. */
enum match {
    MATCH_NAME,
    MATCH_DEFAULT,
    MATCH_ANY
};

struct filter {
    const struct kl_describe_client_quotas_request_component *parts[KL_QUOTA_DIMENSION_COUNT];
    bool is_strict; /* Excludes entities that have an entity type which the filter does not name. */
};

static struct kl_api_error invalid(const char *message)
{
    return (struct kl_api_error){ KL_WIRE_INVALID_REQUEST, kl_str_from(message) };
}

static struct kl_api_error parse_filter(const struct kl_describe_client_quotas_request *body,
                                        struct filter *filter)
{
    KL_EACH(part, body->components) {
        enum kl_quota_dimension dimension;
        if (!kl_quota_dimension_parse(part->entity_type, &dimension)) {
            return (struct kl_api_error){
                part->entity_type.size > 0 ? KL_WIRE_UNSUPPORTED_VERSION : KL_WIRE_INVALID_REQUEST,
                KL_STR("The entity type must be user, client-id or ip."),
            };
        }
        if (filter->parts[dimension]) {
            return invalid("The filter has an entity type twice.");
        }
        if (part->match_type < MATCH_NAME || part->match_type > MATCH_ANY) {
            return invalid("The filter has an unknown match type.");
        }
        if ((part->match_type == MATCH_NAME) != (part->match.data != NULL)) {
            return invalid("An exact match needs a name, and no other match may have one.");
        }
        filter->parts[dimension] = part;
    }
    if (filter->parts[KL_QUOTA_IP] && body->components.count > 1) {
        return invalid("A filter on ip cannot be combined with one on user or client-id.");
    }
    return KL_SUCCESS;
}

static bool matches(const struct filter *filter, const struct kl_quota_entity *entity)
{
    for (size_t i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        const struct kl_describe_client_quotas_request_component *wanted = filter->parts[i];
        const struct kl_str name = entity->parts[i].name;
        if (wanted ? !entity->parts[i].present : entity->parts[i].present && filter->is_strict) {
            return false;
        }
        if (wanted && wanted->match_type != MATCH_ANY &&
            (!name.data != !wanted->match.data || !kl_str_equal(name, wanted->match))) {
            return false;
        }
    }
    return true;
}

static void describe(const struct kl_quota_image *quota, struct kl_arena *arena,
                     struct kl_describe_client_quotas_response_entry *entry)
{
    for (enum kl_quota_dimension i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        if (quota->entity.parts[i].present) {
            *kl_describe_client_quotas_response_entity_push(arena, &entry->entity) =
                (struct kl_describe_client_quotas_response_entity){
                    .entity_type = kl_str_from(kl_quota_dimension_name(i)),
                    .entity_name = quota->entity.parts[i].name,
                };
        }
    }
    KL_TREE_EACH(struct kl_quota_value_image, value, &quota->values) {
        *kl_describe_client_quotas_response_value_push(arena, &entry->values) =
            (struct kl_describe_client_quotas_response_value){ value->key, value->value };
    }
}

void kl_api_describe_client_quotas(struct kl_request *request)
{
    const struct kl_describe_client_quotas_request *body = request->body;
    struct kl_describe_client_quotas_response response =
        kl_describe_client_quotas_response_defaults;
    struct filter filter = { .is_strict = body->strict };
    KL_FILL_ERROR(&response, kl_request_authorize_cluster(request, KL_ACL_DESCRIBE_CONFIGS)
                                 ? parse_filter(body, &filter)
                                 : kl_api_error_of(KL_WIRE_CLUSTER_AUTHORIZATION_FAILED));
    response.entries.is_null = response.error_code != KL_WIRE_NONE;
    if (response.error_code == KL_WIRE_NONE) {
        KL_TREE_EACH(struct kl_quota_image, quota, &kl_request_image(request)->quotas) {
            if (matches(&filter, &quota->entity)) {
                describe(quota, request->arena,
                         kl_describe_client_quotas_response_entry_push(request->arena,
                                                                       &response.entries));
            }
        }
    }
    kl_request_finish(request, &response);
}
