/* The interface between the controller and its request handlers, which are called decisions. A
 * decision reads a request and the metadata image, fills in a response, and emits metadata records;
 * it does no I/O. One run of a decision is an operation. The controller proposes the operation's
 * records to the quorum, makes them visible to later operations immediately, and sends the response
 * once they are committed.
 *
 * To add an API, define a struct kl_decision, declare it in decisions.h, and add a row for it to an
 * API table with the help of src/api/admin/controller_handler.h.
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/metadata/records.h"
#include "klamm/protocol/errors.h"
#include "klamm/security/access.h"

struct kl_config;

/* An error code with its message, like Kafka's ApiError. A zeroed struct means success. */
struct kl_api_error {
    enum kl_wire_error error;
    struct kl_str message;
};

#define KL_SUCCESS ((struct kl_api_error){ KL_WIRE_NONE })
#define KL_DUPLICATE_ENTRY                           \
    ((struct kl_api_error){ KL_WIRE_INVALID_REQUEST, \
                            KL_STR("The request names this more than once.") })

/* The client's principal, and its authorization and quota checks. A NULL function allows
 * everything. */
struct kl_permissions {
    bool (*may)(void *arg, enum kl_acl_operation operation, enum kl_resource_type type,
                struct kl_str name, bool is_denial_logged);

    /* Charges the creation or deletion of count partitions to the client's controller mutation
     * quota (KIP-599). Returns false if the quota is exceeded. */
    bool (*may_change_partitions)(void *arg, int32_t count);
    void *arg;
    struct kl_principal principal;
};

struct kl_operation {
    /* The metadata, including all records that earlier operations proposed. This operation's own
     * records appear in it only after kl_operation_refresh. A response must not point into the
     * image. */
    const struct kl_image *image;

    /* This node's static config. The dynamic configs are in image. */
    const struct kl_config *config;

    struct kl_arena *arena; /* Lives as long as the response. */
    int16_t version;        /* The request's API version. */
    int64_t now_ms;
    int64_t wall_ms; /* Only for timestamps that are stored. */
    struct kl_permissions permissions;

    /* Set by the decision for a validate_only request: its records are checked, but not
     * proposed. */
    bool is_dry_run;

    struct kl_soft_state *soft;   /* Private to the controller area. */
    struct kl_proposal *proposal; /* Private to src/controller/core. */
};

struct kl_decision {
    const struct kl_api_schema *api;

    /* The ACL operation that the client needs on the cluster resource, or KL_ACL_UNKNOWN if decide
     * authorizes each resource itself. */
    enum kl_acl_operation cluster_operation;

    /* True if the metadata stays valid when only a prefix of the records is committed, so that they
     * may be split over several batches. If false, the records must fit in one batch, which commits
     * atomically, or the request fails with POLICY_VIOLATION. */
    bool may_span_batches;

    /* Handles the request. response initially holds its defaults. If decide returns an error, its
     * records and its response are discarded, and refuse builds the response instead. */
    struct kl_api_error (*decide)(struct kl_operation *op, const void *request, void *response);

    /* Builds an error response, with the same error for every item of the request. response
     * initially holds its defaults.
     * Threads: any. */
    void (*refuse)(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response);
};

/* Adds a metadata record to the operation; schema is one from metadata_records.h. A record that
 * cannot be applied to the current metadata is a bug in the decision: it is logged, and the whole
 * request fails with UNKNOWN_SERVER_ERROR. */
void kl_operation_emit(struct kl_operation *op, const struct kl_schema *schema, const void *record);

/* Replaces op->image with an image that includes the records emitted so far. This invalidates all
 * pointers into the old image. */
void kl_operation_refresh(struct kl_operation *op);

/* False if the operation is a dry run or has failed, so that its records will not be proposed.
 * Decisions check it before they log a change. */
bool kl_operation_takes_effect(const struct kl_operation *op);

/* Returns the log offset that the next emitted record will get. */
int64_t kl_operation_next_offset(const struct kl_operation *op);

/* Both return whether the client is authorized. kl_operation_authorize also logs a denial. */
bool kl_operation_authorize(const struct kl_operation *op, enum kl_acl_operation operation,
                            enum kl_resource_type type, struct kl_str name);
bool kl_operation_authorize_unlogged(const struct kl_operation *op, enum kl_acl_operation operation,
                                     enum kl_resource_type type, struct kl_str name);

/* Charges count partitions to the client's controller mutation quota. Returns success or
 * THROTTLING_QUOTA_EXCEEDED (KIP-599). */
struct kl_api_error kl_operation_charge_partitions(const struct kl_operation *op, size_t count);

/* Returns the error with its default message. */
static inline struct kl_api_error kl_api_error_of(enum kl_wire_error error)
{
    return (struct kl_api_error){ error, kl_str_from(kl_wire_error_message(error)) };
}

/* Makes an error with a formatted message, as in
 * KL_API_ERRORF(op, INVALID_REQUEST, "Topic %s is named twice.", name). */
#define KL_API_ERRORF(op, name, ...) \
    ((struct kl_api_error){ KL_WIRE_##name, kl_arena_format((op)->arena, __VA_ARGS__) })

/* Copies a kl_api_error into a response struct that has error_code and error_message fields. */
#define KL_FILL_ERROR(result, outcome)                \
    do {                                              \
        const struct kl_api_error error_ = (outcome); \
        (result)->error_code = (int16_t)error_.error; \
        (result)->error_message = error_.message;     \
    } while (0)

/* Defines the refuse function for a response in which only error_code needs to be set. */
#define KL_DEFINE_REFUSE(name, type)                                                           \
    static void name(const void *request, struct kl_api_error outcome, struct kl_arena *arena, \
                     void *response)                                                           \
    {                                                                                          \
        (void)request;                                                                         \
        (void)arena;                                                                           \
        ((type *)response)->error_code = (int16_t)outcome.error;                               \
    }

/* Like KL_DEFINE_REFUSE, for a response that also has an error_message. */
#define KL_DEFINE_REFUSE_WITH_MESSAGE(name, type)                                              \
    static void name(const void *request, struct kl_api_error outcome, struct kl_arena *arena, \
                     void *response)                                                           \
    {                                                                                          \
        (void)request;                                                                         \
        (void)arena;                                                                           \
        KL_FILL_ERROR((type *)response, outcome);                                              \
    }

/* The node ids of the quorum's voters, allocated in op->arena. */
struct kl_broker_ids kl_operation_voter_ids(const struct kl_operation *op);
