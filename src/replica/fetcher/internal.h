/* The state of a replica fetcher, shared by its fetch loop (fetcher.c), its fetch session
 * (session.c) and its handling of each partition's response (response.c and step.h).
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

/* One partition of a fetcher. It is in the changed list when the next request must update it in the
 * leader's session, in the delayed list during a back-off, and in neither list otherwise. */
struct kl_fetcher_partition {
    struct kl_fetcher_partition_key key;
    /* Retained; NULL from its removal until the session forgets it. */
    struct kl_partition *partition;
    int32_t leader_epoch;
    struct kl_list link;
    bool is_in_session;
    const struct kl_fetcher_step
        *step; /* Its unfinished step, or NULL. It is not fetched meanwhile. */
    struct kl_follower_log_position sent;
    int64_t delayed_until_ms; /* Zero unless the partition is delayed. */
    int64_t backoff_ms;       /* The last back-off delay; zero after a success. */
    /* Until when an empty log tries to start after the copied records; zero before the first try.
     */
    int64_t skip_deadline_ms;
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
    int64_t next_resume_ms; /* No delayed partition resumes before this time. */

    int32_t session_id;
    int32_t session_epoch; /* Zero asks for a new session. */
    size_t session_size;

    struct kl_arena arena; /* Holds the request in flight. */
    bool is_fetching;
    bool is_interrupted; /* The leader has been asked to complete the request in flight. */
    /* Unfinished appends, truncations and ListOffsets requests. The next fetch waits for those of
     * the current round, but only briefly, so that one slow disk does not stop the others. */
    size_t pending_steps;
    size_t awaited_steps;
    uint64_t round;
    int64_t backoff_ms;
    struct kl_timer timer;
    bool is_closing;
};

/* fetcher.c */

/* Call when a step that began in that round has finished. This may free the fetcher. */
void kl_fetcher_on_step_done(struct kl_fetcher *fetcher, uint64_t round);

/* The back-off delay that follows previous_ms, or the first delay if previous_ms is zero. */
int64_t kl_fetcher_next_backoff_ms(const struct kl_fetcher *fetcher, int64_t previous_ms);

/* session.c */

/* Returns NULL if the fetcher does not have the partition, or it has been removed. */
struct kl_fetcher_partition *kl_fetcher_partition_find(const struct kl_fetcher *fetcher,
                                                       struct kl_uuid topic_id, int32_t index);

/* Adds, updates or removes a partition. Consumes the command's reference to it. */
void kl_fetcher_apply_command(struct kl_fetcher *fetcher, const struct kl_fetcher_command *command);

/* Makes the next request send the partition's position. A delayed partition stays delayed. */
void kl_fetcher_partition_mark_changed(struct kl_fetcher *fetcher,
                                       struct kl_fetcher_partition *followed);

/* Leaves the partition out of the fetches for delay_ms. */
void kl_fetcher_partition_delay(struct kl_fetcher *fetcher, struct kl_fetcher_partition *followed,
                                int64_t delay_ms);

/* Fills in the session and the partitions of the next request. False if there is none to fetch. */
bool kl_fetcher_session_fill(struct kl_fetcher *fetcher, struct kl_fetch_request *request,
                             int32_t partition_max_bytes);

/* Advances the session epoch after a response with this session id. */
void kl_fetcher_session_advance(struct kl_fetcher *fetcher, int32_t session_id);

/* Makes the next fetch a full one. Call it when the state of the leader's session is unknown. */
void kl_fetcher_session_reset(struct kl_fetcher *fetcher);

void kl_fetcher_session_fini(struct kl_fetcher *fetcher);

/* response.c */

/* answer is part of reply. */
void kl_fetcher_partition_on_response(struct kl_fetcher *fetcher,
                                      struct kl_fetcher_partition *followed, struct kl_reply *reply,
                                      const struct kl_fetch_response_partition *answer);
