/* Declares the state that the fixture shares with the fake replica manager, log and cluster. */
#pragma once

#include "fixture.h"
#include "klamm/cluster/calls.h"
#include "klamm/metadata/builder.h"

#define TOPIC "sums"
#define TOPIC_ID ((struct kl_uuid){ { 7 } })
#define MAX_BATCHES 64

struct write {
    void (*on_done)(void *arg, const struct kl_write_result *result);
    void *arg;
    struct kl_write_result result;
};

struct fakes {
    struct kl_loop *loop;
    struct kl_rcu_pointer *configs;
    struct kl_rcu_pointer *images;
    struct kl_image_builder *metadata;
    struct kl_cluster_subscriber *subscriber;
    void (*on_hosted)(void *arg, struct kl_partition *partition);
    void *hosted_arg;
    void (*on_event)(void *arg, const struct kl_partition_event *event);
    void *event_arg;
    int references;
    struct kl_buf batches[MAX_BATCHES];
    int64_t offsets[MAX_BATCHES + 1]; /* Each batch's base offset, then the log end offset. */
    KL_VEC(struct write) writes;
};

extern struct fakes fakes;

/* The pointer used for the partition, its log and its watch, which are all opaque to the
 * runtime. */
#define HANDLE ((void *)&fakes)

/* Adds a batch at the end of the log. */
void fakes_append(struct kl_bytes batch);
