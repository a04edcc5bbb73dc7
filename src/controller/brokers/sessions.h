/* Broker sessions: the active controller's record of each broker's heartbeats (KIP-631).
 * Sessions are kept in memory only, so after a failover the new controller opens a new session for
 * every unfenced broker.
 *
 * Two kinds of time do not count toward a session's timeout, because the broker is not at fault:
 * time in which the response to its last heartbeat waits for a commit, and time in which the
 * controller itself is stalled.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"

struct kl_config;
struct kl_session;

/* A zeroed struct has no sessions. */
struct kl_sessions {
    KL_VEC(struct kl_session) all;
};

enum kl_session_state {
    KL_SESSION_NONE, /* The broker has no session. */
    KL_SESSION_LIVE,
    KL_SESSION_OVERDUE, /* No heartbeat for 1.5 heartbeat intervals. */
    KL_SESSION_EXPIRED, /* No heartbeat for the session timeout. */
};

void kl_sessions_fini(struct kl_sessions *sessions);

/* Opens the session of a broker that was unfenced when this controller became active. image is the
 * controller's current image. silence_ms is how long the broker is already known to have been
 * unresponsive. It counts for at most half of the session timeout, because the cause may have been
 * a fault of this node. */
void kl_sessions_open_after_failover(struct kl_sessions *sessions, const struct kl_config *config,
                                     const struct kl_image *image,
                                     const struct kl_node_image *broker, int64_t silence_ms,
                                     int64_t now_ms);

/* Does nothing if the broker has no session. */
void kl_sessions_close(struct kl_sessions *sessions, int32_t broker_id);

/* Call when the log is committed up to end_offset. Restarts the timeout of each session whose
 * heartbeat response was waiting for that commit. */
void kl_sessions_on_committed(struct kl_sessions *sessions, int64_t end_offset, int64_t now_ms);

/* Call after an operation that proposed no records, with the offset that the next record will get.
 * If the operation failed after renewing a session, this keeps that session from waiting for the
 * commit of records that were dropped. */
void kl_sessions_limit_reply_offsets(struct kl_sessions *sessions, int64_t next_offset);

enum kl_session_state kl_sessions_state_of(const struct kl_sessions *sessions, int32_t broker_id,
                                           int64_t now_ms);

/* When kl_sessions_check must run next, or INT64_MAX if there are no sessions. */
int64_t kl_sessions_next_check_ms(const struct kl_sessions *sessions);

/* Calls on_checked for each session whose check is due. on_checked may close that session, and must
 * not open or close any other. */
void kl_sessions_check(struct kl_sessions *sessions, int64_t now_ms,
                       void (*on_checked)(void *arg, int32_t broker_id,
                                          enum kl_session_state state),
                       void *arg);
