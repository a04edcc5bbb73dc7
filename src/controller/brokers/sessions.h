/* What the active controller remembers of each broker's heartbeats. None of it is stored: a new
 * controller starts every unfenced broker's session afresh.
 *
 * Silence counts against a broker only while the controller was there to listen: not while the
 * reply to its last heartbeat waits for a commit, and not while the controller itself is stalled.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"

struct kl_config;

struct kl_session {
    int32_t broker_id;
    int64_t timeout_ms;
    int64_t overdue_ms; /* The silence after which a crash is suspected. */
    int64_t last_contact_ms;
    int64_t check_at_ms;

    int64_t metadata_offset; /* The last that the broker has applied. */
    int64_t shutdown_offset; /* What the others must have applied before it may stop. */
    int64_t reply_offset;    /* Its last reply leaves once this is committed; -1 if it has. */
};

/* Zeroed, there are none. */
struct kl_sessions {
    KL_VEC(struct kl_session) all;
};

void kl_sessions_fini(struct kl_sessions *sessions);

/* Both results last until a session is opened or closed. The first may be NULL. */
struct kl_session *kl_sessions_find(const struct kl_sessions *sessions, int32_t broker_id);
struct kl_session *kl_sessions_open(struct kl_sessions *sessions, const struct kl_config *config,
                                    const struct kl_node_image *broker, int64_t now_ms);

/* Counts silence from before the session was opened. Up to half of the timeout only, since the
 * fault may have been this node's. */
void kl_session_backdate(struct kl_session *session, int64_t silence_ms);

/* Harmless if there is none. */
void kl_sessions_close(struct kl_sessions *sessions, int32_t broker_id);

/* The broker was heard, and gets its answer once everything below reply_offset is committed. */
void kl_session_renew(struct kl_session *session, int64_t reply_offset, int64_t now_ms);

void kl_sessions_on_committed(struct kl_sessions *sessions, int64_t end_offset, int64_t now_ms);

/* The earliest check_at_ms, or INT64_MAX. */
int64_t kl_sessions_next_check_ms(const struct kl_sessions *sessions);

enum kl_session_state {
    KL_SESSION_LIVE,
    KL_SESSION_OVERDUE,
    KL_SESSION_EXPIRED,
};

enum kl_session_state kl_session_state(const struct kl_session *session, int64_t now_ms);

/* Like kl_session_state, once check_at_ms has come. Sets the next check. */
enum kl_session_state kl_session_check(struct kl_session *session, int64_t now_ms);
