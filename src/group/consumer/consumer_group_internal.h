/* Defines the state of a consumer group (KIP-848): what it adds to a modern group
 * (modern/modern_group.h) for regular expressions, the choice of assignor and classic members. Only
 * replay (consumer_records.h) calls the functions here that modify what is stored. */
#pragma once

#include "classic/protocols.h"
#include "modern/modern_group.h"

/* The fields that only a consumer's metadata has. */
struct kl_consumer_fields {
    struct kl_str pattern;         /* The subscribed regular expression; empty or null if none. */
    struct kl_str assignor;        /* The preferred server-side assignor; null if none. */
    struct kl_protocols protocols; /* Set only for a member that uses the classic protocol. */
};

/* A member's subscription and properties, as stored in its ConsumerGroupMemberMetadata record. */
struct kl_consumer_metadata {
    struct kl_modern_metadata modern;
    struct kl_consumer_fields own;
};

/* The metadata offset and the time at which a regular expression was last matched. */
struct kl_match_age {
    int64_t image_offset;
    int64_t matched_wall_ms;
    int64_t next_request_ms; /* Before this time, no other heartbeat is asked to match it. */
};

/* The topics that match a member's pattern and that it may describe (see matches.h). Not stored. */
struct kl_member_matches {
    bool is_known;
    bool was_assigned_unknown;  /* The assignor has run while the topics were not known. */
    struct kl_str_array topics; /* Sorted. */
    struct kl_match_age age;
    size_t charged_bytes;
};

struct kl_consumer_member {
    struct kl_modern_member modern;
    struct kl_consumer_fields own;
    struct kl_member_matches matches;
};

static inline const struct kl_consumer_fields *
kl_consumer_fields(const struct kl_modern_member *member)
{
    return &((const struct kl_consumer_member *)member)->own;
}

static inline struct kl_consumer_metadata
kl_consumer_metadata_of(const struct kl_modern_member *member)
{
    return (struct kl_consumer_metadata){ member->metadata, *kl_consumer_fields(member) };
}

/* A subscribed regular expression. It exists while a member subscribes to it or a record stores its
 * matches. */
struct kl_consumer_pattern {
    struct kl_str text;
    size_t member_count;
    bool is_resolved;
    struct kl_str_array topics; /* The matching topics, sorted. */
    /* Its offset and time are stored only when the matching topics change. */
    struct kl_match_age age;
    /* The topics of the members' own results, and how many members have one. */
    struct kl_name_counts member_topics;
    size_t known_count;
    size_t charged_bytes;
};

struct kl_consumer_group {
    struct kl_modern_group modern; /* Its topics include those that match the patterns. */
    struct kl_map patterns;        /* By regular expression. */
    struct kl_name_counts assignors;
    /* The number of classic members that support each protocol. */
    struct kl_name_counts protocol_counts;
    size_t classic_count;
    size_t charged_bytes;
};

/* The state of a consumer group, or NULL if the group has another type. */
static inline struct kl_consumer_group *kl_consumer_of(const struct kl_group *group)
{
    return group->type == KL_GROUP_TYPE_CONSUMER ? group->type_state : NULL;
}

/* Returns NULL if nothing is found, or if group is NULL or not a consumer group. */
struct kl_consumer_pattern *kl_consumer_find_pattern(const struct kl_group *group,
                                                     struct kl_str text);

/* Returns the assignor in group.consumer.assignors that most members prefer; the first on a tie. */
struct kl_str kl_consumer_select_assignor(const struct kl_consumer_group *consumer,
                                          const struct kl_config *config);

bool kl_consumer_metadata_equal(const struct kl_consumer_metadata *a,
                                const struct kl_consumer_metadata *b);

/* Estimates a member's size in memory, which is also an upper bound on the size of its record. */
size_t kl_consumer_metadata_size(const struct kl_consumer_metadata *metadata);

struct kl_consumer_metadata kl_consumer_metadata_copy(struct kl_arena *arena,
                                                      const struct kl_consumer_metadata *metadata);

void kl_consumer_set_metadata(struct kl_modern_member *member,
                              const struct kl_consumer_metadata *metadata);

/* Sets the member's own sorted matches for its pattern, or forgets them if topics is NULL. */
void kl_consumer_set_member_matches(struct kl_modern_member *member,
                                    const struct kl_str_array *topics);

/* Implements kl_modern_ops.fini_member. */
void kl_consumer_fini_member(struct kl_modern_member *member);

/* Sets the sorted topics that match a pattern, or removes them if topics is NULL. Returns the
 * pattern, or NULL if it is now unused and has been freed. */
struct kl_consumer_pattern *kl_consumer_set_matches(struct kl_group *group, struct kl_str text,
                                                    const struct kl_str_array *topics);

/* The init and fini of kl_group_ops. */
void kl_consumer_init(struct kl_group *group);
void kl_consumer_fini(struct kl_group *group);
