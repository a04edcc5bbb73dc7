/* Sends blocking requests to a Klamm or Kafka cluster. Responses live in the command's arena.
 * A Metadata response is sorted, for the functions of metadata_search.h.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/protocol/messages/metadata.h"

struct kl_client;
struct kl_loop;

/* A broker id that means the first bootstrap server that answers. */
#define KL_ANY_BROKER (-1)

/* Reads the shared options and the client file. It connects only when asked something. */
struct kl_admin *kl_admin_new(struct kl_cli *cli);

/* Harmless on NULL. */
void kl_admin_free(struct kl_admin *admin);

/* The value for a request's timeout_ms field. It is a little shorter than our own timeout, so
 * that the broker's answer still arrives. */
int32_t kl_admin_timeout_ms(const struct kl_admin *admin);

/* How long to wait for a response: the value of --timeout. */
int64_t kl_admin_response_timeout_ms(const struct kl_admin *admin);

/* The deadline for a series of retries that starts now. */
int64_t kl_admin_deadline_ms(const struct kl_admin *admin);

/* Pauses and returns true, unless the deadline has passed. The pauses for one deadline grow. */
bool kl_admin_may_retry(struct kl_admin *admin, int64_t deadline_ms);
void kl_admin_pause(struct kl_admin *admin, int64_t delay_ms);

/* Sends a request and returns its response. Exits the process if there is none. */
void *kl_admin_ask(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                   const void *request);

/* Like kl_admin_ask, but returns NULL if the broker does not answer, and reports that once for
 * each broker. */
void *kl_admin_try(struct kl_admin *admin, int32_t broker_id, const struct kl_api_schema *api,
                   const void *request);

/* For a request that is safe to repeat, from a command that outlasts the restart of a broker or a
 * controller. Tries each known broker in turn, and retries while there is no active controller.
 * Exits the process if no broker answers within the timeout. */
void *kl_admin_poll(struct kl_admin *admin, const struct kl_api_schema *api, const void *request);

/* Sends a request to the group's coordinator, and retries while the coordinator moves or loads.
 * Returns NULL after reporting an error. */
void *kl_admin_ask_coordinator(struct kl_admin *admin, struct kl_str group,
                               const struct kl_api_schema *api, const void *request);

/* The same for the coordinator of a transactional id. */
void *kl_admin_ask_txn_coordinator(struct kl_admin *admin, struct kl_str transactional_id,
                                   const struct kl_api_schema *api, const void *request);

struct kl_admin_answer {
    void *body; /* NULL if there is no response, and cause then says why. */
    const char *cause;
};

/* Sends a request once, for a caller that retries by itself, and reports nothing. After a failure,
 * KL_ANY_BROKER means another broker. extra_wait_ms is how long the broker may rightly delay its
 * response; an interrupt ends such a wait. */
struct kl_admin_answer kl_admin_attempt(struct kl_admin *admin, int32_t broker_id,
                                        const struct kl_api_schema *api, const void *request,
                                        int64_t extra_wait_ms);

/* Like kl_admin_metadata, but with kl_admin_attempt. Returns NULL if there is no response. */
struct kl_metadata_response *kl_admin_attempt_metadata(struct kl_admin *admin,
                                                       const struct kl_str_array *topics);

/* A second connection to a broker, for asynchronous requests that would hold up the blocking ones.
 * NULL if no metadata has listed the broker. It is valid until the next blocking request. */
struct kl_client *kl_admin_data_connection(struct kl_admin *admin, int32_t broker_id);

/* The loop of all the connections. It runs during blocking requests and pauses too. */
struct kl_loop *kl_admin_loop(const struct kl_admin *admin);

/* Whether the bootstrap server knows this request. */
bool kl_admin_supports(struct kl_admin *admin, const struct kl_api_schema *api);

/* Fetches the metadata of the brokers and of these topics, or of all topics for NULL. It does
 * not auto-create topics. */
struct kl_metadata_response *kl_admin_metadata(struct kl_admin *admin,
                                               const struct kl_str_array *topics);
