/* Runs the group state machine in place of the coordinator runtime, with a clock and a log that the
 * test controls. Each test gets a new fixture. */
#pragma once

#include "klamm/group/calls.h"
#include "klamm/group/shard.h"
#include "klamm/metadata/builder.h"
#include "unit.h"

#define ck_assert_error(actual, name) \
    ck_assert_str_eq(kl_wire_error_name(actual), kl_wire_error_name(KL_WIRE_##name))

/* A record, or a marker if it has no key. */
struct entry {
    struct kl_coordinator_record record;
    bool is_commit;
};

struct replica {
    void *state;
    struct kl_deadline_heap timers;
    struct kl_group_memory memory;
};

struct fixture {
    struct kl_arena arena; /* Freed when the test ends. */
    struct kl_config *config;
    struct kl_image_builder *metadata;
    int64_t metadata_offset;
    int64_t now_ms;
    size_t max_record_bytes;
    KL_VEC(struct entry) log;
    struct replica *leader;
};

extern struct fixture fixture;

/* Starts with the topics "a" and "b", of four partitions each, and no initial rebalance delay. */
void fixture_start(void);
void fixture_stop(void);
void configure(const char *settings);

/* Advances the clock, and runs each timer at its deadline. */
void pass_ms(int64_t duration_ms);

void run_on(struct replica *replica, struct kl_coordinator_op *op);
void run(struct kl_coordinator_op *op);
bool is_answered(const struct kl_coordinator_op *op);

/* Loads a new state from the log, or from what compaction would leave of the log. */
struct replica *replica_load(bool is_compacted);
void replica_free(struct replica *replica);

/* Replaces the leader with a state loaded from the log. */
void fail_over(void);

/* Replays a record from another writer, and appends it to the log if the replay succeeds. */
enum kl_status inject(struct kl_bytes key, struct kl_bytes value);

void create_topic(const char *name, int32_t partition_count);
void add_partition(const char *name);
void delete_topic(const char *name);
struct kl_uuid topic_id(const char *name);

void configure_group(const char *group, const char *key, const char *value);

struct commit {
    const char *group;  /* "g" by default. */
    const char *topic;  /* "a" by default. */
    const char *member; /* If NULL, the generation is -1. */
    const char *instance;
    const char *metadata;
    int32_t generation;
    int32_t partition;
    int64_t offset;
    int64_t retention_ms; /* 0 for the broker's default. */
    int64_t producer_id;  /* 0 for none. */
    int16_t version;      /* 9 by default. */
};

enum kl_wire_error commit_with(struct commit commit);
#define COMMIT(...) commit_with((struct commit){ __VA_ARGS__ })

void end_transaction(int64_t producer_id, bool is_commit);

struct kl_offset_fetch_response_group_partition fetch(const char *group, const char *topic,
                                                      int32_t partition, bool require_stable);

/* Returns the committed offset of group "g". */
int64_t committed(const char *topic, int32_t partition);

enum kl_wire_error delete_offset(const char *group, const char *topic, int32_t partition);
enum kl_wire_error delete_group(const char *group);
struct kl_describe_groups_response_group describe(const char *group);
struct kl_list_groups_response_group_array list_groups(const char *state, const char *type);

/* A message of the consumer protocol, with its version in front. */
struct kl_bytes embed(const struct kl_schema *schema, int16_t version, const void *message);

/* Splits text at its commas. */
struct kl_str_array split_commas(const char *text);
