/* A decoded request, and the functions with which a handler authorises, forwards and answers it.
 *
 * Before a handler runs, the dispatcher has checked that the listener serves the API and version,
 * and has decoded the body. The handler must end the request exactly once, either immediately or
 * later on the same loop, by calling a function that consumes it, such as kl_request_finish. The
 * request stays valid until then, even if the client has disconnected. A request that a broker
 * forwarded in an Envelope (KIP-590) looks like any other, and carries the original client's
 * principal and address.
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

struct kl_api_schema;
struct kl_call;
struct kl_config;
struct kl_image;

/* Handlers may read these fields from any thread, and must not change them. */
struct kl_request {
    const struct kl_services *services;
    struct kl_loop *loop;
    struct kl_call *call;   /* The network-level request. Handlers must not end it directly. */
    struct kl_arena *arena; /* Freed when the request ends. Build the response in it. */
    void *body;             /* The API's request struct. Its record sets may be changed in place. */
    int16_t version;
    struct kl_str client_id;   /* Empty if the client sent null. */
    struct kl_str client_host; /* The client's IP address as text, without a port. */
    struct kl_str listener;    /* The name of the listener that accepted the connection. */
    struct kl_principal principal;
    bool is_on_controller; /* The request arrived on a controller listener. */
    bool is_forwarded;     /* The request arrived in an Envelope. */
};

/* The node's current config and metadata image. Both are borrowed, and valid until the loop's
 * current callback returns. */
const struct kl_config *kl_request_config(const struct kl_request *request);
const struct kl_image *kl_request_image(const struct kl_request *request);

/* Returns whether the client may perform operation on the named resource, or on the cluster. A
 * denial is logged and counted. */
bool kl_request_authorize(const struct kl_request *request, enum kl_acl_operation operation,
                          enum kl_resource_type type, struct kl_str name);
bool kl_request_authorize_cluster(const struct kl_request *request,
                                  enum kl_acl_operation operation);

/* Like kl_request_authorize, but a denial is neither logged nor counted. Use it to filter a
 * listing, or to try the first of two permissions that each suffice. */
bool kl_request_authorize_unlogged(const struct kl_request *request,
                                   enum kl_acl_operation operation, enum kl_resource_type type,
                                   struct kl_str name);

/* Returns whether the client may perform operation on at least one resource of that type. */
bool kl_request_authorize_by_resource_type(const struct kl_request *request,
                                           enum kl_acl_operation operation,
                                           enum kl_resource_type type);

/* Returns the operations that the client may perform on the resource, as the bit field of a
 * response's authorized_operations (KIP-430). */
int32_t kl_request_authorized_operations(const struct kl_request *request,
                                         enum kl_resource_type type, struct kl_str name);

/* Sends response, which is the API's response struct, after setting its throttle time and counting
 * its error codes. It is encoded before the call returns. Consumes request. */
void kl_request_finish(struct kl_request *request, void *response);

/* Ends the request without a response, as for a Produce with acks=0. Consumes request. */
void kl_request_finish_without_response(struct kl_request *request);

/* Closes the client's connection instead of responding, and logs the cause with a rate limit.
 * Consumes request. */
void kl_request_close_connection(struct kl_request *request, const char *format, ...)
    KL_PRINTF(2, 3);

/* Forwards the request to the active controller, and relays the controller's response once this
 * broker's metadata image includes the change. Consumes request. */
void kl_request_forward(struct kl_request *request);

/* Like kl_request_forward, for a request that the broker answers partly by itself. Forwards body in
 * place of the request's own body, and passes the controller's decoded response to on_answered,
 * which must end the request. If the controller does not respond, response is NULL and error gives
 * the reason. */
void kl_request_forward_body(struct kl_request *request, const void *body,
                             void (*on_answered)(struct kl_request *request, void *arg,
                                                 void *response, enum kl_wire_error error),
                             void *arg);

/* A request to the controller that the broker makes as the client's principal. */
struct kl_forwarded_call {
    const struct kl_api_schema *schema;
    int16_t version;
    const void *body; /* Encoded at once. */
    int64_t timeout_ms;
    void (*on_answered)(struct kl_request *request, void *arg, void *response,
                        enum kl_wire_error error);
    void *arg;
};

/* Like kl_request_forward_body, for a call of any API. */
void kl_request_forward_call(struct kl_request *request, const struct kl_forwarded_call *call);

/* For a request that waits, such as a long-polling Fetch: runs on_abandoned if the connection
 * closes before the request ends. The callback should cut the wait short. The request must still be
 * ended. */
void kl_request_on_abandoned(struct kl_request *request, void (*on_abandoned)(void *), void *arg);

/* Lets the connection start its next request of the same API before this one is answered. Call it
 * when the request has taken effect and only waits, as a Produce waits for replication. */
void kl_request_allow_pipelining(struct kl_request *request);
