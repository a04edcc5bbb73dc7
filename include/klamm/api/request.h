/* One decoded request, on its way from the dispatcher through a handler to its reply.
 *
 * The dispatcher has checked the listener and the version and decoded the body. A handler ends
 * the request exactly once, at once or later on the same loop, with kl_request_finish or one of
 * its siblings. The request stays valid until then, even if the client has gone. A request that
 * came in an Envelope looks like any other, and shows the original client.
 * Threads: the connection's loop, unless a function says otherwise. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/api/services.h"
#include "klamm/base/arena.h"
#include "klamm/base/loop.h"
#include "klamm/base/slice.h"
#include "klamm/protocol/errors.h"
#include "klamm/security/access.h"

struct kl_call;
struct kl_config;
struct kl_image;

/* Handlers read these fields, from any thread, and change none. */
struct kl_request {
    const struct kl_services *services;
    struct kl_loop *loop;
    struct kl_call *call;   /* The frame underneath. Never end it directly. */
    struct kl_arena *arena; /* Dies with the request. Build the response here. */
    void *body;             /* The API's request struct. Its record sets are writable. */
    int16_t version;
    struct kl_str client_id;   /* Empty rather than null. */
    struct kl_str client_host; /* The address as text, without a port. */
    struct kl_str listener;    /* The name of the listener that accepted the connection. */
    struct kl_principal principal;
    bool is_on_controller; /* It arrived on a controller listener. */
    bool is_forwarded;     /* It arrived in an Envelope. */
};

/* The newest snapshots, borrowed until the loop's current callback returns. */
const struct kl_config *kl_request_config(const struct kl_request *request);
const struct kl_image *kl_request_image(const struct kl_request *request);

/* Whether the client may do this. A denial is logged. */
bool kl_request_authorize(const struct kl_request *request, enum kl_acl_operation operation,
                          enum kl_resource_type type, struct kl_str name);
bool kl_request_authorize_cluster(const struct kl_request *request,
                                  enum kl_acl_operation operation);

/* Like kl_request_authorize without the log line: for filtering a listing, or a first of two ways.
 */
bool kl_request_authorize_unlogged(const struct kl_request *request,
                                   enum kl_acl_operation operation, enum kl_resource_type type,
                                   struct kl_str name);

/* Whether the client may do this to at least one resource of that type. */
bool kl_request_authorize_by_resource_type(const struct kl_request *request,
                                           enum kl_acl_operation operation,
                                           enum kl_resource_type type);

/* The bit field for a response's authorised operations. */
int32_t kl_request_authorized_operations(const struct kl_request *request,
                                         enum kl_resource_type type, struct kl_str name);

/* Encodes response, the API's response struct, at once; sets its throttle time; and counts its
 * error codes. Consumes request. */
void kl_request_finish(struct kl_request *request, void *response);

/* Sends nothing, as for acks=0. Consumes request. */
void kl_request_finish_without_response(struct kl_request *request);

/* Closes the connection and logs the cause, rate-limited. Consumes request. */
void kl_request_close_connection(struct kl_request *request, const char *format, ...)
    KL_PRINTF(2, 3);

/* Sends the request to the active controller and relays its answer, once this broker's image
 * shows the change. Consumes request. */
void kl_request_forward(struct kl_request *request);

/* Like kl_request_forward for a broker that answers a part itself: sends body in place of the
 * request's own, and passes the controller's decoded response to on_answered, which ends the
 * request. If there is no answer, response is NULL and error says why. */
void kl_request_forward_body(struct kl_request *request, const void *body,
                             void (*on_answered)(struct kl_request *request, void *arg,
                                                 void *response, enum kl_wire_error error),
                             void *arg);

/* For a request that parks: on_abandoned runs if its connection closes first. It is a hint to
 * stop waiting, and the request must still be ended. */
void kl_request_on_abandoned(struct kl_request *request, void (*on_abandoned)(void *), void *arg);

/* For a Produce that has taken effect and only waits: lets the connection's next Produce start. */
void kl_request_allow_pipelining(struct kl_request *request);
