/* The planner: a pure function from a description of a cluster and some goals to the moves that
 * meet them. Equal inputs give equal plans, and planning again after a plan has been carried out
 * proposes nothing.
 *
 * Every plan keeps these rules, and reports a goal as unmet if it would have to break one:
 *   - A replica goes only to a live broker that is neither leaving nor drained, and only to a
 *     directory that is not cordoned.
 *   - No copy takes a directory past the fill limit, in whatever order a stage's moves run.
 *   - A partition keeps its rack spread and a replica in its preferred rack, unless it loses
 *     replicas or the last broker of a rack leaves. It never falls below its min_racks.
 *   - A partition that gains or loses a replica keeps none on a broker that is down, because that
 *     reassignment could not complete.
 *   - A new leader is live and in sync, and is in the preferred rack if such a replica is.
 *
 * Threads: any. A large cluster takes a second or so, so do not plan on an event loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/slice.h"

/* A log directory. Its capacity is free_bytes plus the sizes of its replicas. Directories that
 * share a file system must each be given only their part of its free space. */
struct kl_balance_dir {
    int64_t free_bytes; /* Less the reserve, and less what copies in progress will still take. */
    bool cordoned;      /* Takes no new replicas. Also set it for a failed directory. */
};

struct kl_balance_broker {
    int32_t id;
    struct kl_str rack; /* Brokers without a rack count as one rack. */
    bool live;
    bool leaving;   /* Takes no replicas or leaders. KL_BALANCE_EVACUATE empties it. */
    bool drained;   /* Takes no replicas or leaders. KL_BALANCE_DRAIN moves its leaders. */
    bool returning; /* KL_BALANCE_UNDRAIN gives it the partitions that prefer it. */
    const struct kl_balance_dir *dirs; /* A broker without any takes no new replicas. */
    size_t dir_count;
};

#define KL_BALANCE_NO_DIR (-1)

struct kl_balance_replica {
    int32_t broker_id; /* An id that is not among the brokers counts as a dead broker. */
    int16_t dir;       /* An index into the broker's dirs, or KL_BALANCE_NO_DIR if unknown. */
    bool in_sync;
};

struct kl_balance_partition {
    int32_t index;
    int32_t leader_id; /* -1 if it has none. */
    const struct kl_balance_replica *replicas;
    size_t replica_count;
    int64_t size_bytes;        /* Of one complete replica. */
    int64_t write_bytes_per_s; /* From producers. It loads every replica. */
    int64_t read_bytes_per_s;  /* To consumers. It loads the leader. */
    /* Counts as load but is not changed, because it is already being reassigned or a broker that
     * keeps a replica is down. */
    bool pinned;
};

struct kl_balance_topic {
    struct kl_str name;
    int32_t min_racks;            /* klamm.min.insync.racks */
    struct kl_str preferred_rack; /* klamm.preferred.leader.rack; empty for none. */
    int32_t replication_factor;   /* What KL_BALANCE_REPLICATE changes it to; 0 to leave it. */
    const struct kl_balance_partition *partitions;
    size_t partition_count;
};

struct kl_balance_cluster {
    const struct kl_balance_broker *brokers;
    size_t broker_count;
    const struct kl_balance_topic *topics;
    size_t topic_count;
};

/* Goals are bits, to be combined. */
enum kl_balance_goal {
    KL_BALANCE_EVACUATE = 1 << 0,  /* Move every replica off the leaving brokers, live or dead. */
    KL_BALANCE_REPLICATE = 1 << 1, /* Give topics their replication_factor. */
    KL_BALANCE_DRAIN = 1 << 2,     /* Move leaders off drained brokers, keeping replica order. */
    KL_BALANCE_UNDRAIN = 1 << 3,   /* Elect returning brokers where they are preferred. */
    KL_BALANCE_RELIEVE = 1 << 4,   /* Move replicas out of directories past relieve_percent. */
    KL_BALANCE_RACKS = 1 << 5,     /* Spread each partition over as many racks as it can span. */
    KL_BALANCE_REPLICAS = 1 << 6,  /* Even out replica counts, for each topic and in total. */
    KL_BALANCE_BYTES = 1 << 7,     /* Even out disk use between brokers. */
    KL_BALANCE_TRAFFIC = 1 << 8,   /* Even out writes by moving replicas, and reads by leaders. */
    KL_BALANCE_LEADERS = 1 << 9,   /* Even out leader counts, for each topic and in total. */
    KL_BALANCE_DIRS = 1 << 10,     /* Even out disk use between each broker's directories. */

    /* What `klamm cluster balance` asks for. */
    KL_BALANCE_EVEN = KL_BALANCE_RELIEVE | KL_BALANCE_RACKS | KL_BALANCE_REPLICAS |
                      KL_BALANCE_BYTES | KL_BALANCE_TRAFFIC | KL_BALANCE_LEADERS | KL_BALANCE_DIRS,
};

struct kl_balance_options {
    unsigned goals;
    /* A broker is even when it is this close to its share. Shares are equal, except that a disk
     * too small for an equal share gets a smaller one. */
    int32_t tolerance_percent;
    /* A measure is evened out only if some broker is further than this from its share. A value
     * well above the tolerance keeps a continuous caller from reacting to small changes. */
    int32_t trigger_percent;
    /* Differences from a broker's share that are too small to be worth a move. */
    int64_t ignored_bytes;
    int64_t ignored_bytes_per_s;
    int32_t fill_limit_percent; /* No copy takes a directory past this. */
    int32_t relieve_percent;    /* A directory past this is brought back to the fill limit. */
};

/* The options of a plan that an operator asks for: a tolerance and a trigger of 3%, 1 MiB and
 * 1 MiB/s ignored, a fill limit of 85%, and relief from 90%. */
struct kl_balance_options kl_balance_default_options(unsigned goals);

/* The new state of one partition: any of a reassignment, moves between directories and a change
 * of leader. Elect leader_id once the replicas are in sync. */
struct kl_balance_move {
    size_t topic;     /* An index into the cluster's topics. */
    size_t partition; /* An index into that topic's partitions. */
    /* A stage may start only when the one before is complete, because it needs the space that
     * this frees. Only nearly full disks need more than stage 0. A partition has at most one move
     * in each stage. */
    int32_t stage;
    const struct kl_balance_replica *replicas; /* In their new order, with their directories. */
    size_t replica_count;
    int32_t leader_id;
    int64_t copy_bytes;     /* Between brokers. */
    int64_t dir_copy_bytes; /* Between the directories of a broker. */
    enum kl_balance_goal reason;
};

struct kl_balance_load {
    int64_t replicas;
    int64_t leaders;
    int64_t bytes;
    int64_t write_bytes_per_s; /* Of all its replicas. */
    int64_t read_bytes_per_s;  /* Of the partitions that it leads. */
};

struct kl_balance_figures {
    struct kl_balance_load before;
    struct kl_balance_load after;
    int64_t capacity_bytes;
};

/* A goal that the plan does not fully meet. */
struct kl_balance_unmet {
    enum kl_balance_goal goal;
    struct kl_str why; /* One sentence for an operator. */
};

struct kl_balance_plan {
    struct {
        struct kl_balance_move *items; /* By stage, and then in the cluster's order. */
        size_t count;
    } moves;
    struct {
        struct kl_balance_unmet *items; /* A few for each goal, however large the cluster. */
        size_t count;
    } unmet;
    struct kl_balance_figures *brokers; /* One for each of the cluster's brokers, in its order. */
    int64_t copy_bytes;                 /* The totals of the moves. */
    int64_t dir_copy_bytes;
};

/* Everything in the plan is allocated in arena, and nothing in it points into cluster. */
struct kl_balance_plan kl_balance_plan(const struct kl_balance_cluster *cluster,
                                       const struct kl_balance_options *options,
                                       struct kl_arena *arena);

/* One lower-case word, such as "evacuate", for logs, metric labels and JSON. */
const char *kl_balance_goal_name(enum kl_balance_goal goal);
