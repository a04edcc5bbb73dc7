/* Builds clusters for the planner's tests and benchmark, and carries out plans on them. */
#pragma once

#include "klamm/balance/planner.h"
#include "klamm/base/random.h"
#include "klamm/base/vec.h"

#define MIB ((int64_t)1 << 20)
#define GIB (1024 * MIB)
#define TIB (1024 * GIB)
#define MAX_DIRS 4
#define MAX_REPLICAS 8

struct sample_disks {
    int64_t capacity_bytes[MAX_DIRS];
    int64_t used_bytes[MAX_DIRS];
    struct kl_balance_dir dirs[MAX_DIRS];
};

/* A broker's id is its index. Zero it to start, and set rng. */
struct sample_cluster {
    struct kl_arena arena;
    struct kl_rng rng;
    bool places_like_kafka; /* Stripes each topic over neighbouring brokers. */
    KL_VEC(struct kl_balance_broker) brokers;
    KL_VEC(struct sample_disks) disks; /* One for each broker. */
    KL_VEC(struct kl_balance_topic) topics;
};

void sample_fini(struct sample_cluster *cluster);

/* Adds live brokers with one rack, which may be NULL, and equal directories. */
void sample_add_brokers(struct sample_cluster *cluster, int count, const char *rack, int dir_count,
                        int64_t dir_bytes);

/* Adds a topic with its replicas and leaders spread over the brokers so far. */
struct kl_balance_topic *sample_add_topic(struct sample_cluster *cluster, int partition_count,
                                          int replication_factor, int64_t size_bytes);

/* Gives a partition these replicas, such as "021", all in sync and led by the first. */
void sample_place(struct kl_balance_partition *partition, const char *brokers);

struct kl_balance_partition *sample_partition(struct sample_cluster *cluster, size_t topic,
                                              size_t index);
struct kl_balance_replica *sample_replicas(const struct kl_balance_partition *partition);

/* A number from 0 to bound - 1. */
int sample_below(struct sample_cluster *cluster, int64_t bound);

/* A factor that is 1 half of the time, 2 a quarter of the time, and so on up to 2^max_doublings,
 * times a number between 1 and 2. */
double sample_skew(struct sample_cluster *cluster, int max_doublings);

/* Computes each directory's use and free space, and returns the planner's input. */
struct kl_balance_cluster sample_describe(struct sample_cluster *cluster);

void sample_apply(struct sample_cluster *cluster, const struct kl_balance_move *move);
