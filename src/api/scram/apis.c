/* The API table's rows and handlers for SCRAM credentials (KIP-554). The controller processes
 * AlterUserScramCredentials. Any node answers DescribeUserScramCredentials from its metadata
 * image. */
#include "admin/controller_handler.h"
#include "klamm/base/map.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/alter_user_scram_credentials.h"
#include "klamm/protocol/messages/describe_user_scram_credentials.h"

static struct kl_describe_user_scram_credentials_response_result *
add_user(const struct kl_request *request, struct kl_str user,
         struct kl_describe_user_scram_credentials_response *response)
{
    struct kl_describe_user_scram_credentials_response_result *result =
        kl_describe_user_scram_credentials_response_result_push(request->arena, &response->results);
    result->user = user;
    result->error_message = KL_STR_NULL;

    const struct kl_scram_image first = { .user = user, .mechanism = INT8_MIN };
    KL_TREE_EACH_FROM(struct kl_scram_image, stored, &kl_request_image(request)->scram_credentials,
                      &first) {
        if (!kl_str_equal(stored->user, user)) {
            break;
        }
        *kl_describe_user_scram_credentials_response_credential_push(request->arena,
                                                                     &result->credential_infos) =
            (struct kl_describe_user_scram_credentials_response_credential){
                .mechanism = stored->mechanism,
                .iterations = stored->iterations,
            };
    }
    return result;
}

static void refuse_user(struct kl_describe_user_scram_credentials_response_result *result,
                        enum kl_wire_error error, const char *message)
{
    result->error_code = error;
    result->error_message = kl_str_from(message);
    result->credential_infos.count = 0;
}

static void describe_listed(const struct kl_request *request,
                            struct kl_describe_user_scram_credentials_response *response)
{
    const struct kl_describe_user_scram_credentials_request *body = request->body;
    /* Allocates all the results in advance, so that the array is never reallocated while the map
     * points into it. */
    response->results =
        kl_describe_user_scram_credentials_response_result_array(request->arena, body->users.count);
    response->results.room = (uint32_t)body->users.count;
    response->results.count = 0;

    struct kl_map seen = { 0 };
    KL_EACH(user, body->users) {
        struct kl_describe_user_scram_credentials_response_result *result =
            kl_map_get(&seen, kl_str_bytes(user->name));
        if (result) {
            refuse_user(result, KL_WIRE_DUPLICATE_RESOURCE, "The user is named twice.");
            continue;
        }
        result = add_user(request, user->name, response);
        kl_map_put(&seen, kl_str_bytes(user->name), result);
        if (result->credential_infos.count == 0) {
            refuse_user(result, KL_WIRE_RESOURCE_NOT_FOUND, "The user has no credential.");
        }
    }
    kl_map_fini(&seen);
}

static void describe_all(const struct kl_request *request,
                         struct kl_describe_user_scram_credentials_response *response)
{
    struct kl_str last = KL_STR_NULL;
    KL_TREE_EACH(struct kl_scram_image, stored, &kl_request_image(request)->scram_credentials) {
        if (!last.data || !kl_str_equal(stored->user, last)) {
            last = add_user(request, stored->user, response)->user;
        }
    }
}

static void describe(struct kl_request *request)
{
    const struct kl_describe_user_scram_credentials_request *body = request->body;
    struct kl_describe_user_scram_credentials_response response =
        kl_describe_user_scram_credentials_response_defaults;
    if (!kl_request_authorize_cluster(request, KL_ACL_DESCRIBE)) {
        response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    } else if (body->users.count == 0) {
        describe_all(request, &response);
    } else {
        describe_listed(request, &response);
    }
    response.error_message = kl_str_from(kl_wire_error_message(response.error_code));
    kl_request_finish(request, &response);
}

KL_CONTROLLER_HANDLERS(alter_user_scram_credentials, NULL)

const struct kl_api kl_scram_apis[] = {
    { KL_CONTROLLER_API(alter_user_scram_credentials, 0, 0), .is_forwarded = true },
    {
        .schema = &kl_describe_user_scram_credentials_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = describe,
    },
    { 0 },
};
