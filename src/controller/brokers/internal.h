/* The fields of a broker session, and the functions that broker registration and heartbeats use to
 * open and renew sessions.
 * Threads: the control loop. */
#pragma once

#include "brokers/sessions.h"

struct kl_session {
    int32_t broker_id;
    int64_t timeout_ms;
    int64_t overdue_ms; /* After this long without a heartbeat, a crash is suspected. */
    int64_t last_contact_ms;
    int64_t check_at_ms;

    /* The last metadata offset that the broker has applied. */
    int64_t metadata_offset;
    /* In a controlled shutdown: the metadata offset that every active broker must have applied
     * before this broker may stop. */
    int64_t shutdown_offset;
    /* The response to the broker's last request is sent once all records below this offset are
     * committed. -1 if no response is waiting. */
    int64_t reply_offset;
};

/* Returns NULL if the broker has no session. The result is valid until any session is opened or
 * closed. */
struct kl_session *kl_sessions_find(const struct kl_sessions *sessions, int32_t broker_id);

/* Replaces the broker's session, if it has one. The result is valid until any session is opened or
 * closed. */
struct kl_session *kl_sessions_open(struct kl_sessions *sessions, const struct kl_config *config,
                                    const struct kl_node_image *broker, int64_t now_ms);

/* Records a heartbeat or a registration whose response is sent once all records below reply_offset
 * are committed. */
void kl_session_renew(struct kl_session *session, int64_t reply_offset, int64_t now_ms);
