/* What a decision works with. A decision reads an image and a request, fills in a response and
 * emits records; it does no I/O. The controller proposes the records, lets later decisions build
 * on them at once, and holds the response back until they are committed.
 *
 * To add one, define a struct kl_decision, declare it in decisions.h, and give it a row in an API
 * table through src/api/admin/controller_handler.h.
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/metadata/records.h"
#include "klamm/protocol/errors.h"
#include "klamm/security/access.h"

struct kl_config;

/* An answer with its explanation. Zeroed, it is success. */
struct kl_api_error {
    enum kl_wire_error error;
    struct kl_str message;
};

#define KL_SUCCESS ((struct kl_api_error){ KL_WIRE_NONE })
#define KL_DUPLICATE_ENTRY                           \
    ((struct kl_api_error){ KL_WIRE_INVALID_REQUEST, \
                            KL_STR("The request names this more than once.") })

/* What the client may do. A NULL function allows everything. */
struct kl_permissions {
    bool (*may)(void *arg, enum kl_acl_operation operation, enum kl_resource_type type,
                struct kl_str name, bool is_denial_logged);

    /* Charges the creation or deletion of that many partitions to the client's quota. */
    bool (*may_change_partitions)(void *arg, int32_t count);
    void *arg;
};

struct kl_operation {
    /* The state with every earlier proposal applied. It shows this operation's own records only
     * after kl_operation_refresh. A response must not point into it. */
    const struct kl_image *image;

    /* This node's settings without their dynamic layers, which are in the image. */
    const struct kl_config *config;

    struct kl_arena *arena; /* Lasts as long as the response. */
    int16_t version;        /* Of the request. */
    int64_t now_ms;
    struct kl_permissions permissions;

    /* Set by the decision, for validate_only: the records are checked and then dropped. */
    bool is_dry_run;

    struct kl_soft_state *soft;   /* Private to the controller area. */
    struct kl_proposal *proposal; /* Private. */
};

struct kl_decision {
    const struct kl_api_schema *api;

    /* What the client must be allowed to do to the cluster, or KL_ACL_UNKNOWN if decide checks
     * each resource itself. */
    enum kl_acl_operation cluster_operation;

    /* Whether the state is sound after any first part of the records. They may then fill several
     * batches; otherwise they must fit one, or the request gets POLICY_VIOLATION. */
    bool may_span_batches;

    /* response starts with its defaults. Anything but success drops the records and the
     * response, and goes to refuse. */
    struct kl_api_error (*decide)(struct kl_operation *op, const void *request, void *response);

    /* Gives everything in the request the same error; response starts with its defaults.
     * Threads: any. */
    void (*refuse)(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response);
};

/* Adds a record, of a schema from metadata_records.h. One that does not fit the state is a bug in
 * the decision: it is logged, and the whole request fails with UNKNOWN_SERVER_ERROR. */
void kl_operation_emit(struct kl_operation *op, const struct kl_schema *schema, const void *record);

/* Brings op->image up to date, which ends the life of all that was found in the old one. */
void kl_operation_refresh(struct kl_operation *op);

/* Whether the records so far will be proposed, and so whether they are worth logging. */
bool kl_operation_takes_effect(const struct kl_operation *op);

/* The offset that the next record will get. */
int64_t kl_operation_next_offset(const struct kl_operation *op);

/* A denial is logged, except by the second. */
bool kl_operation_authorize(const struct kl_operation *op, enum kl_acl_operation operation,
                            enum kl_resource_type type, struct kl_str name);
bool kl_operation_authorize_unlogged(const struct kl_operation *op, enum kl_acl_operation operation,
                                     enum kl_resource_type type, struct kl_str name);

/* Success, or THROTTLING_QUOTA_EXCEEDED (KIP-599). */
struct kl_api_error kl_operation_charge_partitions(const struct kl_operation *op, size_t count);

/* The error with its usual sentence. */
static inline struct kl_api_error kl_api_error_of(enum kl_wire_error error)
{
    return (struct kl_api_error){ error, kl_str_from(kl_wire_error_message(error)) };
}

/* KL_API_ERRORF(op, INVALID_REQUEST, "Topic %s is named twice.", name) */
#define KL_API_ERRORF(op, name, ...) \
    ((struct kl_api_error){ KL_WIRE_##name, kl_arena_format((op)->arena, __VA_ARGS__) })

/* Stores a verdict in a part of a response that has error_code and error_message. */
#define KL_ANSWER(result, outcome)                    \
    do {                                              \
        const struct kl_api_error error_ = (outcome); \
        (result)->error_code = (int16_t)error_.error; \
        (result)->error_message = error_.message;     \
    } while (0)

/* Defines the refuse function of a response that has nothing to fill in but error_code. */
#define KL_DEFINE_REFUSE(name, type)                                                           \
    static void name(const void *request, struct kl_api_error outcome, struct kl_arena *arena, \
                     void *response)                                                           \
    {                                                                                          \
        (void)request;                                                                         \
        (void)arena;                                                                           \
        ((type *)response)->error_code = (int16_t)outcome.error;                               \
    }

/* The same, with error_message too. */
#define KL_DEFINE_REFUSE_WITH_MESSAGE(name, type)                                              \
    static void name(const void *request, struct kl_api_error outcome, struct kl_arena *arena, \
                     void *response)                                                           \
    {                                                                                          \
        (void)request;                                                                         \
        (void)arena;                                                                           \
        KL_ANSWER((type *)response, outcome);                                                  \
    }
