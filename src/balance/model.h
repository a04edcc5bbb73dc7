/* The planner's working copy of a cluster. The goals change it one replica or leader at a time,
 * and it keeps the loads of brokers, directories and topics current. Brokers, directories, racks,
 * topics and partitions are named by their indexes in the model's arrays.
 * Threads: owner only. */
#pragma once

#include "klamm/balance/planner.h"

#define KL_MODEL_NONE (-1)

/* In each group, a measure may be improved only without worsening those before it. */
enum kl_measure {
    /* Carried by every replica. */
    KL_MEASURE_REPLICAS,
    KL_MEASURE_BYTES,
    KL_MEASURE_WRITES,
    /* Carried by the leader. */
    KL_MEASURE_LEADERS,
    KL_MEASURE_READS,
    KL_MEASURE_COUNT,
};

enum kl_load_role {
    KL_LOAD_ROLE_REPLICA,
    KL_LOAD_ROLE_LEADER,
    KL_LOAD_ROLE_COUNT
};

static inline enum kl_load_role kl_measure_role(enum kl_measure measure)
{
    return measure >= KL_MEASURE_LEADERS ? KL_LOAD_ROLE_LEADER : KL_LOAD_ROLE_REPLICA;
}

/* The measure that counts a role. */
static inline enum kl_measure kl_role_measure(enum kl_load_role role)
{
    return role == KL_LOAD_ROLE_LEADER ? KL_MEASURE_LEADERS : KL_MEASURE_REPLICAS;
}

static inline bool kl_measure_is_count(enum kl_measure measure)
{
    return measure == KL_MEASURE_REPLICAS || measure == KL_MEASURE_LEADERS;
}

struct kl_model_dir {
    int64_t capacity_bytes;
    int64_t limit_bytes; /* The fill limit. */
    int64_t used_bytes;
    int64_t peak_bytes; /* The use if all of this round's copies arrive before any replica goes. */
    bool cordoned;
};

struct kl_model_broker {
    struct kl_balance_broker given;
    int32_t rack;
    int32_t first_dir;
    int64_t usable_bytes; /* The capacity of the directories that are not cordoned. */
    int64_t load[KL_MEASURE_COUNT];
    /* Its fraction of each role's load. Zero if it takes no part in evening that role out. */
    double weight[KL_LOAD_ROLE_COUNT];
};

struct kl_model_replica {
    int32_t broker;
    int32_t dir;
    bool in_sync;
};

struct kl_model_assignment {
    struct kl_model_replica *replicas;
    int32_t count;
    int32_t leader; /* A broker. */
};

struct kl_model_partition {
    struct kl_model_assignment now;
    struct kl_model_assignment start; /* When this round began. */
    int64_t amount[KL_MEASURE_COUNT];
    int32_t topic;
    int32_t preferred; /* The broker that is to be the preferred leader. */
    bool pinned;
    bool keeps_dead_replica; /* On a broker that is not leaving. */
    bool leader_may_change;
    bool has_lost_rack;          /* It spans fewer racks, because its broker in one of them left. */
    enum kl_balance_goal reason; /* The first goal that changed it, or zero. */
};

struct kl_model_topic {
    const struct kl_balance_topic *given;
    int32_t first_partition;
    int32_t partition_count;
    int32_t preferred_rack;
    int32_t replication_factor;        /* The highest among its partitions. */
    int64_t total[KL_LOAD_ROLE_COUNT]; /* On the brokers that have a weight. */
    int32_t *counts;                   /* For each broker and role; NULL for a small topic. */
};

struct kl_model {
    struct kl_balance_options options;
    struct kl_arena arena;
    struct kl_model_broker *brokers; /* The cluster's, and then any that only replicas name. */
    struct kl_model_dir *dirs;
    struct kl_model_topic *topics;
    struct kl_model_partition *partitions;
    struct kl_model_partition **largest_first;
    bool *rack_stays; /* For each rack: whether it has a broker that is not leaving. */
    int32_t broker_count;
    int32_t dir_count;
    int32_t topic_count;
    int32_t partition_count;
    int32_t rack_count;
    int64_t total[KL_MEASURE_COUNT]; /* On the brokers that have a weight. */
    int32_t weighted_broker_count;   /* Those with a weight for replicas. */
    uint64_t change_count;
};

/* Retains cluster. */
void kl_model_init(struct kl_model *model, const struct kl_balance_cluster *cluster,
                   const struct kl_balance_options *options);
void kl_model_fini(struct kl_model *model);

/* Takes the changes so far as carried out, which frees the space of the replicas that left. */
void kl_model_begin_round(struct kl_model *model);

/* An assignment in the model's arena, with room for any replicas that the partition may get. */
struct kl_model_assignment kl_model_new_assignment(struct kl_model *model,
                                                   const struct kl_model_partition *partition);
void kl_assignment_copy(struct kl_model_assignment *to, const struct kl_model_assignment *from);
bool kl_assignment_equal(const struct kl_model_assignment *a, const struct kl_model_assignment *b);

/* The replica on that broker, or NULL. */
static inline struct kl_model_replica *
kl_assignment_find(const struct kl_model_assignment *assignment, int32_t broker)
{
    for (int32_t i = 0; i < assignment->count; i++) {
        if (assignment->replicas[i].broker == broker) {
            return &assignment->replicas[i];
        }
    }
    return NULL;
}

/* Whether the assignment has this replica, in the same directory. */
static inline bool kl_assignment_has(const struct kl_model_assignment *assignment,
                                     const struct kl_model_replica *replica)
{
    const struct kl_model_replica *found = kl_assignment_find(assignment, replica->broker);
    return found && found->dir == replica->dir;
}

/* How many of the topic's replicas or leaders the broker has. */
int32_t kl_model_topic_count(const struct kl_model *model, int32_t topic, int32_t broker,
                             enum kl_load_role role);

/* Moves the replica on broker from to a directory of broker to, where it keeps its place in the
 * order and its leadership. If from is KL_MODEL_NONE this adds a replica, and if to is, it removes
 * one. */
void kl_model_move(struct kl_model *model, struct kl_model_partition *partition, int32_t from,
                   int32_t to, int32_t dir, enum kl_balance_goal reason);

/* Gives the partition back an earlier assignment of this round, which must have a leader. It does
 * not count as a change. */
void kl_model_restore(struct kl_model *model, struct kl_model_partition *partition,
                      const struct kl_model_assignment *earlier);

void kl_model_set_leader(struct kl_model *model, struct kl_model_partition *partition,
                         int32_t broker, enum kl_balance_goal reason);
