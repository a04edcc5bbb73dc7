/* Tracks the time of each broker's last heartbeat, and detects overdue and expired sessions. */
#include "brokers/sessions.h"

#include "brokers/internal.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"

/* Apache Kafka's defaults, which apply to Java brokers unless the controller sets these configs. */
#define JAVA_SESSION_TIMEOUT_MS 9000
#define JAVA_HEARTBEAT_INTERVAL_MS 2000

#define RECHECK_MS 200

/* If a check runs more than this late, the controller was stalled, and the delay is not counted
 * against the broker. */
#define STALL_MS 50

void kl_sessions_fini(struct kl_sessions *sessions)
{
    KL_VEC_FINI(&sessions->all);
}

struct kl_session *kl_sessions_find(const struct kl_sessions *sessions, int32_t broker_id)
{
    KL_EACH(session, sessions->all) {
        if (session->broker_id == broker_id) {
            return session;
        }
    }
    return NULL;
}

static int64_t interval_for(const struct kl_node_image *broker, const struct kl_config *config)
{
    const enum kl_setting id = KL_SET_BROKER_HEARTBEAT_INTERVAL_MS;
    return kl_node_is_klamm(broker) || kl_config_is_set(config, id) ? kl_config_long(config, id)
                                                                    : JAVA_HEARTBEAT_INTERVAL_MS;
}

/* Returns the broker's session timeout. Klamm's default is shorter than Kafka's, so unless
 * broker.session.timeout.ms is set explicitly, a broker gets at least the timeout that it expects:
 * Kafka's default for a Java broker, or the value that a Klamm broker registered. */
static int64_t timeout_for(const struct kl_node_image *broker, const struct kl_config *config)
{
    const int64_t own_ms = kl_config_long(config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
    if (kl_config_is_set(config, KL_SET_BROKER_SESSION_TIMEOUT_MS)) {
        return own_ms;
    }
    const int64_t claimed_s = kl_node_image_feature(broker, KL_FEATURE_SESSION_SECONDS).max_level;
    return KL_MAX(own_ms, kl_node_is_klamm(broker) ? claimed_s * 1000 : JAVA_SESSION_TIMEOUT_MS);
}

/* Restarts the session's timeout. The first check is scheduled for half of the timeout at the
 * latest, so that a controller stall is detected while the broker still has time left. */
static void record_contact(struct kl_session *session, int64_t now_ms)
{
    session->last_contact_ms = now_ms;
    session->check_at_ms = now_ms + KL_MIN(session->overdue_ms, (session->timeout_ms + 1) / 2);
}

struct kl_session *kl_sessions_open(struct kl_sessions *sessions, const struct kl_config *config,
                                    const struct kl_node_image *broker, int64_t now_ms)
{
    kl_sessions_close(sessions, broker->id);
    const int64_t interval_ms = interval_for(broker, config);
    struct kl_session session = {
        .broker_id = broker->id,
        .timeout_ms = timeout_for(broker, config),
        .overdue_ms = interval_ms + interval_ms / 2,
        .metadata_offset = -1,
        .shutdown_offset = -1,
        .reply_offset = -1,
    };
    record_contact(&session, now_ms);
    KL_VEC_PUSH(&sessions->all, session);
    return &sessions->all.items[sessions->all.count - 1];
}

void kl_sessions_open_after_failover(struct kl_sessions *sessions, const struct kl_config *config,
                                     const struct kl_image *image,
                                     const struct kl_node_image *broker, int64_t silence_ms,
                                     int64_t now_ms)
{
    struct kl_session *session = kl_sessions_open(sessions, config, broker, now_ms);
    session->shutdown_offset = image->offset;
    record_contact(session, now_ms - KL_MIN(silence_ms, session->timeout_ms / 2));
    session->check_at_ms = KL_MAX(session->check_at_ms, now_ms);
}

void kl_sessions_close(struct kl_sessions *sessions, int32_t broker_id)
{
    struct kl_session *session = kl_sessions_find(sessions, broker_id);
    if (session) {
        *session = sessions->all.items[--sessions->all.count];
    }
}

void kl_session_renew(struct kl_session *session, int64_t reply_offset, int64_t now_ms)
{
    record_contact(session, now_ms);
    session->reply_offset = reply_offset;
}

void kl_sessions_on_committed(struct kl_sessions *sessions, int64_t end_offset, int64_t now_ms)
{
    KL_EACH(session, sessions->all) {
        if (session->reply_offset >= 0 && session->reply_offset <= end_offset) {
            kl_session_renew(session, -1, now_ms);
        }
    }
}

void kl_sessions_limit_reply_offsets(struct kl_sessions *sessions, int64_t next_offset)
{
    KL_EACH(session, sessions->all) {
        session->reply_offset = KL_MIN(session->reply_offset, next_offset);
    }
}

int64_t kl_sessions_next_check_ms(const struct kl_sessions *sessions)
{
    int64_t next_ms = INT64_MAX;
    KL_EACH(session, sessions->all) {
        next_ms = KL_MIN(next_ms, session->check_at_ms);
    }
    return next_ms;
}

static enum kl_session_state state_of(const struct kl_session *session, int64_t now_ms)
{
    const int64_t silence_ms = session->reply_offset >= 0 ? 0 : now_ms - session->last_contact_ms;
    if (silence_ms >= session->timeout_ms) {
        return KL_SESSION_EXPIRED;
    }
    return silence_ms >= session->overdue_ms ? KL_SESSION_OVERDUE : KL_SESSION_LIVE;
}

enum kl_session_state kl_sessions_state_of(const struct kl_sessions *sessions, int32_t broker_id,
                                           int64_t now_ms)
{
    const struct kl_session *session = kl_sessions_find(sessions, broker_id);
    return session ? state_of(session, now_ms) : KL_SESSION_NONE;
}

/* Returns the state of a session whose check is due, and schedules its next check. */
static enum kl_session_state check(struct kl_session *session, int64_t now_ms)
{
    if (session->reply_offset >= 0) {
        record_contact(session, now_ms);
        return KL_SESSION_LIVE;
    }
    const int64_t late_ms = now_ms - session->check_at_ms;
    if (late_ms > STALL_MS) {
        session->last_contact_ms += late_ms;
    }
    session->check_at_ms =
        KL_MIN(now_ms + RECHECK_MS, session->last_contact_ms + session->timeout_ms);
    return state_of(session, now_ms);
}

void kl_sessions_check(struct kl_sessions *sessions, int64_t now_ms,
                       void (*on_checked)(void *arg, int32_t broker_id,
                                          enum kl_session_state state),
                       void *arg)
{
    /* Iterate backwards, because closing a session moves the last session into its slot. */
    for (size_t i = sessions->all.count; i-- > 0;) {
        struct kl_session *session = &sessions->all.items[i];
        if (session->check_at_ms <= now_ms) {
            on_checked(arg, session->broker_id, check(session, now_ms));
        }
    }
}
