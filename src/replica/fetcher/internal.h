/* The inside of a fetcher, shared by its rounds (fetcher.c), its session (fetcher_session.c) and
 * its handling of each partition's answer (fetcher_answer.c).
 * Threads: the fetcher's loop. */
#pragma once

#include "fetcher/fetcher.h"
#include "klamm/base/map.h"
#include "klamm/config/config.h"
#include "klamm/net/client.h"
#include "klamm/protocol/messages/fetch.h"
#include "partition/follower_log.h"

struct kl_fetcher_partition_key {
    struct kl_uuid topic_id;
    int32_t index;
};

/* One partition in a fetcher. It is in the changed list when the leader's session must be told
 * about it, in the resting list while it sits out, and in neither while the session is right. */
struct kl_fetcher_partition {
    struct kl_fetcher_partition_key key;
    struct kl_partition *partition; /* Counted; NULL once dropped, until the session forgets it. */
    int32_t leader_epoch;
    struct kl_list link;
    bool is_in_session;
    struct kl_follower_log_position sent;
    int64_t delayed_until_ms; /* Zero unless it rests. */
    int64_t backoff_ms;       /* The last pause after a failure; zero after a success. */
};

struct kl_fetcher {
    struct kl_replica_manager *replicas;
    struct kl_loop *loop;
    enum kl_fetcher_kind kind;
    int32_t leader_id;
    struct kl_client *client;

    struct kl_map followed; /* By key. */
    struct kl_list changed;
    struct kl_list delayed;
    int64_t next_resume_ms; /* No rest ends before this. */

    int32_t session_id;
    int32_t session_epoch; /* Zero asks for a new session. */
    size_t session_size;

    struct kl_arena arena; /* Of the request under way. */
    bool is_fetching;
    int64_t response_due_ms;      /* When the leader will answer that request at the latest. */
    int64_t short_polls_until_ms; /* More orders are likely until then. */
    size_t pending_steps;         /* Jobs and look-ups that the next round waits for. */
    int64_t backoff_ms;
    struct kl_timer timer;
    bool is_closing;
};

/* fetcher.c */

/* Ends one piece of side work. The fetcher may be freed. */
void kl_fetcher_on_step_done(struct kl_fetcher *fetcher);

/* The pause that follows one of previous_ms, or the first if that is zero. */
int64_t kl_fetcher_next_backoff_ms(const struct kl_fetcher *fetcher, int64_t previous_ms);

/* fetcher_session.c */

/* NULL if it is not followed, or has been dropped. */
struct kl_fetcher_partition *kl_fetcher_partition_find(const struct kl_fetcher *fetcher,
                                                       struct kl_uuid topic_id, int32_t index);

/* Consumes the order's reference. */
void kl_fetcher_apply_command(struct kl_fetcher *fetcher, const struct kl_fetcher_command *command);

/* Its position must be sent again. Does not end a rest. */
void kl_fetcher_partition_mark_changed(struct kl_fetcher *fetcher,
                                       struct kl_fetcher_partition *followed);

/* Takes it out of the fetches for a while. */
void kl_fetcher_partition_delay(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                                int64_t delay_ms);

/* Fills in the session and the partitions of the next request. False if there is none to fetch. */
bool kl_fetcher_session_fill(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                             int32_t partition_max_bytes);

/* Moves on after a response with this session id. */
void kl_fetcher_session_advance(struct kl_fetcher *fetcher, int32_t session_id);

/* The leader's idea of the session is unknown, so the next fetch is a full one. */
void kl_fetcher_session_reset(struct kl_fetcher *fetcher);

void kl_fetcher_session_fini(struct kl_fetcher *fetcher);

/* fetcher_answer.c */

void kl_fetcher_partition_on_response(struct kl_fetcher *fetcher,
                                      struct kl_fetcher_partition *followed,
                                      const struct kl_fetch_response_partition *answer);
