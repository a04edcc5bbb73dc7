/* How a request ends, and what it can see on the way. */
#include "klamm/api/request.h"

#include <stdio.h>

#include "klamm/base/clock.h"
#include "klamm/base/rcu.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/envelope.h"
#include "request_internal.h"
#include "request_metrics.h"
#include "throttle.h"

const struct kl_config *kl_request_config(const struct kl_request *request)
{
    return kl_rcu_read(request->services->config);
}

const struct kl_image *kl_request_image(const struct kl_request *request)
{
    const struct kl_services *services = request->services;
    return kl_rcu_read(request->is_on_controller ? services->controller_image : services->image);
}

static void count_request(const struct kl_exchange *exchange)
{
    kl_api_meter_count_request(exchange->route->meter,
                               kl_monotonic_ns() - kl_call_received_ns(exchange->request.call));
}

struct tally {
    struct kl_api_meter *meter;
    bool saw_not_controller;
};

static void count_error(enum kl_wire_error code, void *arg)
{
    struct tally *tally = arg;
    kl_api_meter_count_error(tally->meter, code);
    tally->saw_not_controller |= code == KL_WIRE_NOT_CONTROLLER;
}

static void reply_in_envelope(struct kl_exchange *exchange, const void *response)
{
    struct kl_request *request = &exchange->request;
    const struct kl_api_schema *schema = exchange->route->api->schema;
    struct kl_buf inner = { 0 };
    kl_encode_response_header(&inner, schema, request->version, exchange->correlation_id);
    kl_encode_buf(&inner, &schema->response, request->version, response);

    struct kl_envelope_response outer = kl_envelope_response_defaults;
    outer.response_data = kl_buf_bytes(&inner);
    kl_request_finish(exchange->envelope, &outer);
    kl_buf_fini(&inner);
}

static void reply_on_connection(struct kl_exchange *exchange, const void *response)
{
    struct kl_request *request = &exchange->request;
    const struct kl_api_schema *schema = exchange->route->api->schema;
    struct kl_chain *chain = kl_call_begin_reply(request->call);
    kl_encode_response_header(&chain->buf, schema, request->version, exchange->correlation_id);
    kl_encode(chain, &schema->response, request->version, response);
    if (kl_chain_size(chain) > INT32_MAX) {
        kl_call_close(request->call, KL_CLOSE_FAILED, "the reply to %s is past 2 GiB",
                      schema->name);
    } else {
        kl_call_reply(request->call);
    }
}

void kl_request_finish(struct kl_request *request, void *response)
{
    KL_ASSERT_OWNER(request->loop);
    struct kl_exchange *exchange = kl_exchange_of(request);
    struct tally tally = { .meter = exchange->route->meter };
    kl_message_each_error(&exchange->route->api->schema->response, request->version, response,
                          count_error, &tally);
    count_request(exchange);
    kl_throttle_finish(request, response);

    if (!exchange->envelope) {
        reply_on_connection(exchange, response);
    } else if (tally.saw_not_controller) {
        /* This one is for the broker, which tries again elsewhere, not for its client. */
        struct kl_envelope_response outer = kl_envelope_response_defaults;
        outer.error_code = KL_WIRE_NOT_CONTROLLER;
        kl_request_finish(exchange->envelope, &outer);
    } else {
        reply_in_envelope(exchange, response);
    }
}

void kl_request_finish_silently(struct kl_request *request)
{
    KL_ASSERT(!request->is_forwarded);
    count_request(kl_exchange_of(request));
    kl_throttle_finish(request, NULL);
    kl_call_skip_reply(request->call);
}

void kl_request_hang_up(struct kl_request *request, const char *format, ...)
{
    char cause[256];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    count_request(kl_exchange_of(request));
    kl_throttle_finish(request, NULL);
    kl_call_close(request->call, KL_CLOSE_FAILED, "%s", cause);
}

void kl_request_on_abandoned(struct kl_request *request, void (*on_abandoned)(void *), void *arg)
{
    kl_call_on_abandoned(request->call, on_abandoned, arg);
}

void kl_request_let_next_start(struct kl_request *request)
{
    kl_call_allow_overlap(request->call);
}
