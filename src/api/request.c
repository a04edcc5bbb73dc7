/* Ends a request: records its metrics, applies quotas, and sends the response or closes the
 * connection. */
#include "klamm/api/request.h"

#include <stdio.h>

#include "klamm/base/clock.h"
#include "klamm/base/rcu.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/envelope.h"
#include "request_internal.h"
#include "request_metrics.h"
#include "throttle.h"
#include "usage/meter.h"

const struct kl_config *kl_request_config(const struct kl_request *request)
{
    return kl_rcu_read(request->services->config);
}

const struct kl_image *kl_request_image(const struct kl_request *request)
{
    const struct kl_services *services = request->services;
    return kl_rcu_read(request->is_on_controller ? services->controller_image : services->image);
}

static void count_request(const struct kl_request_context *context)
{
    kl_request_metrics_count_request(
        context->route->metrics, kl_monotonic_ns() - kl_call_received_ns(context->request.call));
}

static void meter_response(const struct kl_request_context *context, size_t size_bytes)
{
    if (context->is_metered) {
        kl_meter_count_response(&context->request, size_bytes, context->throttle_ms,
                                context->throttled_by);
    }
}

struct error_counter {
    struct kl_request_metrics *metrics;
    bool saw_not_controller;
};

static void count_error(enum kl_wire_error code, void *arg)
{
    struct error_counter *error_counter = arg;
    kl_request_metrics_count_error(error_counter->metrics, code);
    error_counter->saw_not_controller |= code == KL_WIRE_NOT_CONTROLLER;
}

static void reply_in_envelope(struct kl_request_context *context, const void *response)
{
    struct kl_request *request = &context->request;
    const struct kl_api_schema *schema = context->route->api->schema;
    struct kl_buf inner = { 0 };
    kl_encode_response_header(&inner, schema, request->version, context->correlation_id);
    kl_encode_buf(&inner, &schema->response, request->version, response);

    struct kl_envelope_response outer = kl_envelope_response_defaults;
    outer.response_data = kl_buf_bytes(&inner);
    kl_request_finish(context->envelope, &outer);
    kl_buf_fini(&inner);
}

static void reply_on_connection(struct kl_request_context *context, const void *response)
{
    struct kl_request *request = &context->request;
    const struct kl_api_schema *schema = context->route->api->schema;
    struct kl_chain *chain = kl_call_begin_reply(request->call);
    kl_encode_response_header(&chain->buf, schema, request->version, context->correlation_id);
    kl_encode(chain, &schema->response, request->version, response);
    const size_t size = kl_chain_size(chain);
    meter_response(context, size);
    if (size > INT32_MAX) {
        kl_call_close(request->call, KL_CLOSE_FAILED, "the reply to %s is past 2 GiB",
                      schema->name);
    } else {
        kl_call_reply(request->call);
    }
}

void kl_request_finish(struct kl_request *request, void *response)
{
    KL_ASSERT_OWNER(request->loop);
    struct kl_request_context *context = kl_request_context_of(request);
    struct error_counter error_counter = { .metrics = context->route->metrics };
    kl_message_each_error(&context->route->api->schema->response, request->version, response,
                          count_error, &error_counter);
    count_request(context);
    kl_throttle_finish(request, response);

    if (!context->envelope) {
        reply_on_connection(context, response);
    } else if (error_counter.saw_not_controller) {
        /* NOT_CONTROLLER goes on the Envelope itself, so that the forwarding broker retries with
         * the active controller instead of passing the error to its client. */
        struct kl_envelope_response outer = kl_envelope_response_defaults;
        outer.error_code = KL_WIRE_NOT_CONTROLLER;
        kl_request_finish(context->envelope, &outer);
    } else {
        reply_in_envelope(context, response);
    }
}

void kl_request_finish_without_response(struct kl_request *request)
{
    KL_ASSERT(!request->is_forwarded);
    count_request(kl_request_context_of(request));
    kl_throttle_finish(request, NULL);
    meter_response(kl_request_context_of(request), 0);
    kl_call_skip_reply(request->call);
}

void kl_request_close_connection(struct kl_request *request, const char *format, ...)
{
    char cause[256];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    count_request(kl_request_context_of(request));
    kl_throttle_finish(request, NULL);
    kl_call_close(request->call, KL_CLOSE_FAILED, "%s", cause);
}

void kl_request_on_abandoned(struct kl_request *request, void (*on_abandoned)(void *), void *arg)
{
    kl_call_on_abandoned(request->call, on_abandoned, arg);
}

void kl_request_allow_pipelining(struct kl_request *request)
{
    kl_call_allow_overlap(request->call);
}
