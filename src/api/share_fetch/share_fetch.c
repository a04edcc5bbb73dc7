/* Handles ShareFetch: authorises the client, checks the request, passes it to the share partition
 * manager, and tells the client where the partitions that this broker does not lead have moved. */
#include "data/data.h"
#include "klamm/metadata/features.h"
#include "klamm/net/call.h"
#include "klamm/share/partition_manager.h"
#include "share_fetch/handlers.h"

/* Kafka's limit: the length of a UUID as text. */
#define MAX_MEMBER_ID_BYTES 36

#define LAST_ACQUIRE_MODE 1

/* The cap on max_wait_ms for a large request while the request memory budget is short. */
#define LOW_MEMORY_MAX_WAIT_MS 100

struct share_request {
    struct kl_request *request;
    void (*respond)(struct kl_request *request, struct kl_share_fetch_response *response);
};

static bool may_read(void *arg, struct kl_str topic)
{
    const struct share_request *self = arg;
    return kl_request_authorize(self->request, KL_ACL_READ, KL_RESOURCE_TOPIC, topic);
}

static void add_leader_hint(struct kl_request *request, struct kl_share_fetch_response *response,
                            struct kl_uuid topic_id,
                            struct kl_share_fetch_response_partition *reply)
{
    const struct kl_leader_hint hint = kl_data_leader_hint(
        request, KL_STR_NULL, topic_id, reply->partition_index, KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    KL_DATA_ADD_LEADER_HINT(share_fetch, request->arena, response, reply, hint);
}

static void on_done(void *arg, struct kl_share_fetch_response *response)
{
    const struct share_request *self = arg;
    KL_EACH(topic, response->responses) {
        KL_EACH(reply, topic->partitions) {
            if (reply->error_code == KL_WIRE_NOT_LEADER_OR_FOLLOWER ||
                reply->acknowledge_error_code == KL_WIRE_NOT_LEADER_OR_FOLLOWER) {
                add_leader_hint(self->request, response, topic->topic_id, reply);
            }
        }
    }
    self->respond(self->request, response);
}

static void on_abandoned(void *fetch)
{
    kl_share_fetch_abandon(fetch);
}

static bool has_acknowledgements(const struct kl_share_fetch_request *body)
{
    KL_EACH(topic, body->topics) {
        KL_EACH(partition, topic->partitions) {
            if (partition->acknowledgement_batches.count > 0) {
                return true;
            }
        }
    }
    return false;
}

/* Returns NULL, or why the request is invalid. */
static const char *find_fault(const struct kl_share_fetch_request *body, bool is_acknowledge)
{
    if (body->member_id.size == 0 || body->member_id.size > MAX_MEMBER_ID_BYTES) {
        return "The member id must have 1 to 36 bytes.";
    }
    if (body->is_renew_ack && (body->max_bytes != 0 || body->min_bytes != 0 ||
                               body->max_records != 0 || body->max_wait_ms != 0)) {
        return "With IsRenewAck, MaxBytes, MinBytes, MaxRecords and MaxWaitMs must all be 0.";
    }
    if (body->share_acquire_mode < 0 || body->share_acquire_mode > LAST_ACQUIRE_MODE) {
        return "The acquire mode must be 0 (batch-optimized) or 1 (record-limit).";
    }
    if (!is_acknowledge && body->share_session_epoch == 0 && has_acknowledgements(body)) {
        return "A request that opens a share session cannot acknowledge records.";
    }
    return NULL;
}

static enum kl_wire_error check(const struct kl_request *request,
                                const struct kl_share_fetch_request *body, bool is_acknowledge,
                                const char **message)
{
    if (kl_image_feature_level(kl_request_image(request), KL_FEATURE_SHARE) < 1) {
        *message = "Share groups need share.version 1 or higher.";
        return KL_WIRE_UNSUPPORTED_VERSION;
    }
    if (body->group_id.size == 0) {
        *message = "The group id must not be empty.";
        return KL_WIRE_INVALID_REQUEST;
    }
    if (!kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_GROUP, body->group_id)) {
        return KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    }
    *message = find_fault(body, is_acknowledge);
    return *message ? KL_WIRE_INVALID_REQUEST : KL_WIRE_NONE;
}

void kl_api_serve_share_request(struct kl_request *request, struct kl_share_fetch_request *body,
                                bool is_acknowledge,
                                void (*respond)(struct kl_request *request,
                                                struct kl_share_fetch_response *response))
{
    const char *message = NULL;
    const enum kl_wire_error error = check(request, body, is_acknowledge, &message);
    if (error != KL_WIRE_NONE) {
        struct kl_share_fetch_response response = kl_share_fetch_response_defaults;
        response.error_code = error;
        response.error_message = kl_str_from(message);
        respond(request, &response);
        return;
    }
    if (kl_call_is_large_under_memory_pressure(request->call)) {
        body->max_wait_ms = KL_MIN(body->max_wait_ms, LOW_MEMORY_MAX_WAIT_MS);
    }
    struct share_request *self = KL_ARENA_NEW(request->arena, struct share_request);
    *self = (struct share_request){ request, respond };
    const struct kl_share_fetch_options options = {
        .request = body,
        .is_acknowledge = is_acknowledge,
        .call = request->call,
        .max_partitions = kl_data_partition_limit(request),
        .may_read = may_read,
        .on_done = on_done,
        .arg = self,
    };
    kl_request_on_abandoned(request, on_abandoned,
                            kl_share_fetch_start(request->services->share_partitions, &options));
}

static void respond_to_fetch(struct kl_request *request, struct kl_share_fetch_response *response)
{
    kl_request_finish(request, response);
}

void kl_api_share_fetch(struct kl_request *request)
{
    struct kl_share_fetch_request *body = request->body;
    if (!kl_data_close_if_too_many_partitions(request,
                                              KL_DATA_PARTITION_COUNT(body->topics, partitions))) {
        kl_api_serve_share_request(request, body, false, respond_to_fetch);
    }
}
