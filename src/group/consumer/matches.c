/* Keeps the topics that match the regular expressions of a consumer group's members. */
#include "consumer/matches.h"

#include "consumer/assignment.h"
#include "consumer/consumer_records.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

/* After one heartbeat is asked to refresh a result, no other is asked for this long. */
#define MATCH_REQUEST_INTERVAL_MS 1000

static bool is_matched_per_member(const struct kl_coordinator_context *context)
{
    return *kl_config_text(context->config, KL_SET_AUTHORIZER_CLASS_NAME) != '\0';
}

static struct kl_member_matches *own_matches(struct kl_modern_member *member)
{
    return &((struct kl_consumer_member *)member)->matches;
}

static struct kl_consumer_pattern *pattern_of(const struct kl_modern_member *member)
{
    return kl_consumer_find_pattern(member->group, kl_consumer_fields(member)->pattern);
}

static bool should_refresh(const struct kl_heartbeat *heartbeat, struct kl_match_age *age)
{
    const struct kl_coordinator_context *context = heartbeat->context;
    const int64_t refresh_ms =
        kl_config_long(context->config, KL_SET_GROUP_CONSUMER_REGEX_REFRESH_INTERVAL_MS);
    const bool is_stale = age->image_offset < heartbeat->group->shard->topics_offset ||
                          age->matched_wall_ms <= context->wall_ms - refresh_ms;
    if (!is_stale || context->now_ms < age->next_request_ms) {
        return false;
    }
    age->next_request_ms = context->now_ms + MATCH_REQUEST_INTERVAL_MS;
    return true;
}

/* Whether an earlier result, shared or the member's own, applies to the sender. */
static bool is_in_use(const struct kl_heartbeat *heartbeat, struct kl_str pattern)
{
    if (!is_matched_per_member(heartbeat->context)) {
        return kl_consumer_find_pattern(heartbeat->group, pattern);
    }
    return heartbeat->member_epoch != 0 &&
           kl_str_equal(kl_consumer_fields(heartbeat->member)->pattern, pattern);
}

bool kl_matches_are_wanted(const struct kl_heartbeat *heartbeat, struct kl_str pattern)
{
    if (pattern.size == 0) {
        return false;
    }
    if (!is_in_use(heartbeat, pattern)) {
        return true;
    }
    return should_refresh(heartbeat,
                          is_matched_per_member(heartbeat->context)
                              ? &own_matches(heartbeat->member)->age
                              : &kl_consumer_find_pattern(heartbeat->group, pattern)->age);
}

/* Each member keeps its own result, so a new topic costs memory once for every member. */
static bool may_refresh(const struct kl_heartbeat *heartbeat,
                        const struct kl_pattern_matches *matches)
{
    if (!is_matched_per_member(heartbeat->context)) {
        return true;
    }
    const size_t count = own_matches(heartbeat->member)->topics.count;
    return matches->topics.count <= count ||
           kl_group_may_grow(heartbeat->context, KL_ALLOCATION_GROWTH,
                             (matches->topics.count - count) * sizeof(struct kl_str));
}

enum kl_wire_error kl_matches_check(struct kl_heartbeat *heartbeat,
                                    const struct kl_pattern_matches *matches)
{
    if (is_in_use(heartbeat, matches->pattern)) {
        return may_refresh(heartbeat, matches)
                   ? KL_WIRE_NONE
                   : kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED,
                                         KL_GROUP_MEMORY_MESSAGE);
    }
    if (matches->fault) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_INVALID_REGULAR_EXPRESSION, matches->fault);
    }
    /* Estimate the record's size. A name needs 2 bytes of overhead in a record, instead of a
     * kl_str. */
    const size_t size = kl_names_size(matches->topics) -
                        (matches->topics.count * (sizeof(struct kl_str) - 2)) +
                        matches->pattern.size + heartbeat->group_id.size + 64;
    if (size > heartbeat->context->max_record_bytes) {
        return kl_heartbeat_refuse(
            heartbeat, KL_WIRE_INVALID_REGULAR_EXPRESSION,
            "It matches more topics than max.message.bytes of the offsets topic holds.");
    }
    if (!kl_group_may_grow(heartbeat->context, KL_ALLOCATION_NEW, kl_names_size(matches->topics))) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED,
                                   KL_GROUP_MEMORY_MESSAGE);
    }
    return KL_WIRE_NONE;
}

static bool has_unsubscribed_target(const struct kl_coordinator_context *context,
                                    const struct kl_modern_member *member)
{
    KL_EACH(entry, member->target) {
        if (!kl_consumer_is_subscribed(context, member, entry->topic_id)) {
            return true;
        }
    }
    return false;
}

/* The assignor leaves a topic out while no member is known to match it. was_assigned_unknown notes
 * that, but is lost if the coordinator moves again. */
static bool has_unassigned_topic(const struct kl_coordinator_context *context,
                                 const struct kl_group *group, struct kl_str_array topics)
{
    KL_EACH(name, topics) {
        const struct kl_topic_image *topic = kl_image_topic(context->image, *name);
        if (!topic) {
            continue;
        }
        const struct kl_assigned_partition first = { .topic_id = topic->id };
        if (!kl_map_get(&kl_modern_of(group)->owners, kl_assigned_partition_key(&first))) {
            return true;
        }
    }
    return false;
}

/* Sets the member's own result. Returns whether the target assignment was computed from a different
 * one. */
static bool set_own_matches(const struct kl_coordinator_context *context,
                            struct kl_modern_member *member, struct kl_str_array topics)
{
    const struct kl_member_matches *own = own_matches(member);
    if (own->is_known && kl_names_equal(own->topics, topics)) {
        return false;
    }
    const bool is_outdated = own->is_known || own->was_assigned_unknown;
    kl_consumer_set_member_matches(member, &topics);
    return is_outdated || has_unsubscribed_target(context, member) ||
           has_unassigned_topic(context, member->group, topics);
}

/* While some members' results are not known, the topics that were stored stay in the union. */
static struct kl_str_array union_of_members(struct kl_arena *arena,
                                            const struct kl_consumer_pattern *pattern)
{
    struct kl_str_array topics = { 0 };
    KL_MAP_EACH(struct kl_name_count, entry, &pattern->member_topics.entries) {
        *kl_str_push(arena, &topics) = entry->name;
    }
    for (size_t i = 0; pattern->known_count < pattern->member_count && i < pattern->topics.count;
         i++) {
        *kl_str_push(arena, &topics) = pattern->topics.items[i];
    }
    return kl_names_sorted(arena, topics);
}

bool kl_matches_store(struct kl_coordinator_context *context, struct kl_modern_member *member,
                      const struct kl_pattern_matches *matches)
{
    struct kl_consumer_pattern *pattern = pattern_of(member);
    if (!pattern || !kl_str_equal(matches->pattern, pattern->text)) {
        return false;
    }
    const bool is_per_member = is_matched_per_member(context);
    struct kl_match_age *age = is_per_member ? &own_matches(member)->age : &pattern->age;
    if (!is_per_member && pattern->is_resolved && matches->image_offset < age->image_offset) {
        return false;
    }
    age->image_offset = matches->image_offset;
    age->matched_wall_ms = context->wall_ms;
    if (matches->fault) {
        return false;
    }
    struct kl_pattern_matches stored = *matches;
    const bool has_own_changed = is_per_member && set_own_matches(context, member, matches->topics);
    if (is_per_member) {
        stored.topics = union_of_members(&context->scratch, pattern);
    }
    const bool has_changed = !kl_names_equal(pattern->topics, stored.topics);
    const bool is_written = (has_changed || !pattern->is_resolved) &&
                            kl_consumer_write_matches(context, member->group, &stored);
    return has_own_changed || (has_changed && is_written);
}

struct kl_str_array kl_matches_for_assignor(struct kl_coordinator_context *context,
                                            struct kl_modern_member *member)
{
    const struct kl_consumer_pattern *pattern = pattern_of(member);
    struct kl_member_matches *own = own_matches(member);
    if (!pattern || own->is_known) {
        return own->topics;
    }
    if (!is_matched_per_member(context)) {
        return pattern->topics;
    }
    own->was_assigned_unknown = true;
    struct kl_str_array kept = { 0 };
    KL_EACH(entry, member->target) {
        const struct kl_topic_image *topic = kl_image_topic_by_id(context->image, entry->topic_id);
        if (topic && kl_names_have(pattern->topics, topic->name)) {
            *kl_str_push(&context->scratch, &kept) = topic->name;
        }
    }
    return kl_names_sorted(&context->scratch, kept);
}

bool kl_matches_have(const struct kl_modern_member *member, struct kl_str topic)
{
    const struct kl_member_matches *own = &((const struct kl_consumer_member *)member)->matches;
    const struct kl_consumer_pattern *pattern = pattern_of(member);
    return pattern && kl_names_have(own->is_known ? own->topics : pattern->topics, topic);
}
