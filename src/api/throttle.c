/* Charges requests to their clients' quotas, and throttles clients that exceed one. */
#include "throttle.h"

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"
#include "klamm/metrics/refusals.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/share_fetch.h"
#include "klamm/security/client_quotas.h"
#include "request_internal.h"

#define BY_QUOTA .labels = { "quota" }, .label_values = quota_labels

static const char *const quota_labels[KL_QUOTA_KIND_COUNT + 1] = {
    [KL_QUOTA_PRODUCED_BYTES] = "produce",
    [KL_QUOTA_FETCHED_BYTES] = "fetch",
    [KL_QUOTA_BUSY_NS] = "request",
    [KL_QUOTA_CHANGED_PARTITIONS] = "controller_mutation",
};

KL_METRIC(throttled, "klamm_throttled_requests_total", KL_COUNTER, BY_QUOTA,
          .help = "Requests that left their client over a quota.");
KL_METRIC(throttled_time, "klamm_throttle_seconds_total", KL_COUNTER, BY_QUOTA,
          .per_unit = KL_FROM_MS, .help = "How long clients were told to wait.");

/* The request whose handler this thread is running, for the request time quota. A request is
 * charged until it ends or its handler returns, so time spent waiting afterwards is not charged. */
static _Thread_local struct {
    struct kl_request_context *context;
    int64_t since_ns;
} running;

bool kl_throttle_has_quotas(const struct kl_request *request)
{
    return kl_request_image(request)->quotas.count > 0;
}

static struct kl_quota_client client_of(const struct kl_request *request)
{
    return (struct kl_quota_client){
        .image = kl_request_image(request),
        .user = request->principal.name,
        .client_id = request->client_id,
        .now_ms = kl_loop_now_ms(request->loop),
    };
}

static int16_t key_of(const struct kl_request *request)
{
    return kl_request_context_of(request)->route->api->schema->key;
}

static bool is_inter_broker_request(const struct kl_request *request)
{
    switch (key_of(request)) {
    case KL_API_FETCH: {
        const struct kl_fetch_request *fetch = request->body;
        return fetch->replica_id >= 0 || fetch->replica_state.replica_id >= 0;
    }
    case KL_API_ADD_PARTITIONS_TO_TXN:
        return request->version >= 4;
    default:
        return key_of(request) == KL_API_WRITE_TXN_MARKERS;
    }
}

/* Three kinds of request are exempt from quotas. Inter-broker requests are, even if a default quota
 * covers their principal. Requests on a controller listener are, since the broker has already
 * charged any that it forwarded. Requests before authentication are, since the peer could claim any
 * client id, and all such peers would share one quota. */
bool kl_throttle_is_exempt(const struct kl_request *request)
{
    return request->is_on_controller || !kl_call_is_authenticated(request->call) ||
           (is_inter_broker_request(request) &&
            kl_request_authorize_unlogged(request, KL_ACL_CLUSTER_ACTION, KL_RESOURCE_CLUSTER,
                                          KL_CLUSTER_NAME));
}

/* Caps max_bytes at what the client's fetch quota allows. Otherwise one huge response could
 * throttle the client for minutes. */
static void limit_fetch(struct kl_request *request, int32_t *min_bytes, int32_t *max_bytes)
{
    const struct kl_quota_client client = client_of(request);
    const int64_t allowance =
        kl_client_quotas_allowance(request->services->quotas, &client, KL_QUOTA_FETCHED_BYTES);
    if (allowance < *max_bytes) {
        *max_bytes = (int32_t)KL_MAX(allowance, 1);
        *min_bytes = KL_MIN(*min_bytes, *max_bytes);
    }
}

void kl_throttle_add_busy_time(struct kl_request *request, int64_t busy_ns)
{
    kl_request_context_of(request)->busy_ns += busy_ns;
}

static void stop_clock(void)
{
    running.context->busy_ns += kl_monotonic_ns() - running.since_ns;
    running.context = NULL;
}

void kl_throttle_handle(struct kl_request *request)
{
    struct kl_request_context *context = kl_request_context_of(request);
    if (kl_throttle_has_quotas(request) && !kl_throttle_is_exempt(request)) {
        if (key_of(request) == KL_API_FETCH) {
            struct kl_fetch_request *fetch = request->body;
            limit_fetch(request, &fetch->min_bytes, &fetch->max_bytes);
        } else if (key_of(request) == KL_API_SHARE_FETCH) {
            struct kl_share_fetch_request *fetch = request->body;
            limit_fetch(request, &fetch->min_bytes, &fetch->max_bytes);
        }
        running.context = context;
        running.since_ns = kl_monotonic_ns();
    }
    context->route->handle(request);
    if (running.context) {
        stop_clock();
    }
}

static void raise_throttle_time(struct kl_request *request, enum kl_quota_kind kind,
                                int32_t wait_ms)
{
    struct kl_request_context *context = kl_request_context_of(request);
    if (wait_ms <= context->throttle_ms) {
        return;
    }
    context->throttle_ms = wait_ms;
    context->throttled_by = kind;
}

static int32_t charge(struct kl_request *request, enum kl_quota_kind kind, int64_t amount)
{
    const struct kl_quota_client client = client_of(request);
    const int32_t wait_ms =
        kl_client_quotas_charge(request->services->quotas, &client, kind, amount);
    raise_throttle_time(request, kind, wait_ms);
    return wait_ms;
}

static int64_t record_bytes(const struct kl_fetch_response *response)
{
    size_t size = 0;
    KL_EACH(topic, response->responses) {
        KL_EACH(partition, topic->partitions) {
            const struct kl_records *records = &partition->records;
            size += records->extent.pin ? records->extent.size : records->bytes.size;
        }
    }
    return (int64_t)size;
}

static int64_t shared_record_bytes(const struct kl_share_fetch_response *response)
{
    size_t size = 0;
    KL_EACH(topic, response->responses) {
        KL_EACH(partition, topic->partitions) {
            size += partition->records.extent.size;
        }
    }
    return (int64_t)size;
}

static void charge_use(struct kl_request *request, const void *response)
{
    const struct kl_request_context *context = kl_request_context_of(request);
    if (key_of(request) == KL_API_PRODUCE) {
        charge(request, KL_QUOTA_PRODUCED_BYTES, (int64_t)context->frame.size);
    } else if (key_of(request) == KL_API_FETCH && response) {
        charge(request, KL_QUOTA_FETCHED_BYTES, record_bytes(response));
    } else if (key_of(request) == KL_API_SHARE_FETCH && response) {
        charge(request, KL_QUOTA_FETCHED_BYTES, shared_record_bytes(response));
    }
    /* As in Kafka, a Produce with acks=0, which has no response, is exempt from the request time
     * quota. */
    if (response) {
        charge(request, KL_QUOTA_BUSY_NS, context->busy_ns);
    }
}

static void record_throttle(const struct kl_request_context *context)
{
    const struct kl_request *request = &context->request;
    kl_series_add(kl_metric_series_at(&throttled, context->throttled_by), 1);
    kl_series_add(kl_metric_series_at(&throttled_time, context->throttled_by),
                  context->throttle_ms);
    kl_refusal_note(&(struct kl_refusal){ .limit = kl_quota_kind_key(context->throttled_by),
                                          .address = request->client_host,
                                          .client_id = request->client_id,
                                          .is_delay = true });
    KL_LOG_LIMITED(SECURITY, DEBUG, "user %.*s with client id %.*s waits %d ms for its %s",
                   KL_STR_ARG(request->principal.name), KL_STR_ARG(request->client_id),
                   context->throttle_ms, kl_quota_kind_key(context->throttled_by));
}

/* Raises the response's throttle time to at least wait_ms, and returns the resulting value. A
 * forwarded response may already hold a longer time from the controller. */
static int32_t set_throttle_time(const struct kl_schema *schema, void *response, int32_t wait_ms)
{
    if (response && schema->throttle_offset >= 0) {
        kl_message_throttle(schema, response, wait_ms);
        memcpy(&wait_ms, (const char *)response + schema->throttle_offset, sizeof(wait_ms));
    }
    return wait_ms;
}

void kl_throttle_finish(struct kl_request *request, void *response)
{
    struct kl_request_context *context = kl_request_context_of(request);
    if (running.context == context) {
        stop_clock();
    }
    if (!kl_throttle_has_quotas(request)) {
        return;
    }
    if (!kl_throttle_is_exempt(request)) {
        charge_use(request, response);
    }
    if (context->throttle_ms > 0) {
        record_throttle(context);
    }
    const int32_t wait_ms =
        set_throttle_time(&context->route->api->schema->response, response, context->throttle_ms);
    if (wait_ms > 0 && !request->is_on_controller) {
        kl_call_mute(request->call, wait_ms);
    }
}

static bool supports_quota_exceeded_error(const struct kl_request *request)
{
    switch (key_of(request)) {
    case KL_API_CREATE_TOPICS:
        return request->version >= 6;
    case KL_API_DELETE_TOPICS:
        return request->version >= 5;
    default:
        return request->version >= 3; /* CreatePartitions. */
    }
}

bool kl_throttle_controller_mutation(struct kl_request *request, int32_t count)
{
    if (!kl_throttle_has_quotas(request) || request->principal.is_this_node) {
        return true;
    }
    if (!supports_quota_exceeded_error(request)) {
        charge(request, KL_QUOTA_CHANGED_PARTITIONS, count);
        return true;
    }
    return charge(request, KL_QUOTA_CHANGED_PARTITIONS, 0) == 0 &&
           kl_throttle_auto_creation(request, count);
}

bool kl_throttle_auto_creation(struct kl_request *request, int32_t count)
{
    if (!kl_throttle_has_quotas(request)) {
        return true;
    }
    /* A mutation is accepted if the client is within its quota, even when the mutation itself
     * exceeds it. Later ones are then rejected until the quota recovers (KIP-599). */
    struct kl_client_quotas *quotas = request->services->quotas;
    const struct kl_quota_client client = client_of(request);
    if (kl_client_quotas_charge(quotas, &client, KL_QUOTA_CHANGED_PARTITIONS, 0) > 0) {
        return false;
    }
    kl_client_quotas_charge(quotas, &client, KL_QUOTA_CHANGED_PARTITIONS, count);
    return true;
}
