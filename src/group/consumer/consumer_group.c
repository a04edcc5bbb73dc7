/* Maintains the in-memory state of a consumer group: its regular expressions, and its members'
 * assignors and classic protocols. */
#include "consumer/consumer_group_internal.h"

#include "klamm/config/config.h"

struct kl_consumer_pattern *kl_consumer_find_pattern(const struct kl_group *group,
                                                     struct kl_str text)
{
    return group && kl_consumer_of(group) && text.size > 0
               ? kl_map_get(&kl_consumer_of(group)->patterns, kl_str_bytes(text))
               : NULL;
}

struct kl_str kl_consumer_select_assignor(const struct kl_consumer_group *consumer,
                                          const struct kl_config *config)
{
    const struct kl_str_list names = kl_config_list(config, KL_SET_GROUP_CONSUMER_ASSIGNORS);
    struct kl_str winner = names.items[0];
    KL_EACH(name, names) {
        if (kl_name_counts_get(&consumer->assignors, *name) >
            kl_name_counts_get(&consumer->assignors, winner)) {
            winner = *name;
        }
    }
    return winner;
}

bool kl_consumer_metadata_equal(const struct kl_consumer_metadata *a,
                                const struct kl_consumer_metadata *b)
{
    return kl_modern_metadata_equal(&a->modern, &b->modern) &&
           kl_str_equal(a->own.pattern, b->own.pattern) &&
           kl_str_equal(a->own.assignor, b->own.assignor) &&
           kl_protocols_equal(a->own.protocols, b->own.protocols);
}

size_t kl_consumer_metadata_size(const struct kl_consumer_metadata *metadata)
{
    const struct kl_consumer_fields *own = &metadata->own;
    return kl_modern_metadata_size(&metadata->modern) + sizeof(*own) + own->pattern.size +
           own->assignor.size + kl_protocols_size(own->protocols);
}

struct kl_consumer_metadata kl_consumer_metadata_copy(struct kl_arena *arena,
                                                      const struct kl_consumer_metadata *metadata)
{
    const struct kl_consumer_fields *own = &metadata->own;
    struct kl_consumer_fields copy = *own;
    copy.pattern = kl_arena_str(arena, own->pattern);
    copy.assignor = kl_arena_str(arena, own->assignor);
    copy.protocols.items = KL_ARENA_ARRAY(arena, struct kl_protocol, own->protocols.count);
    for (size_t i = 0; i < own->protocols.count; i++) {
        copy.protocols.items[i] = (struct kl_protocol){
            .name = kl_arena_str(arena, own->protocols.items[i].name),
            .metadata = kl_arena_bytes(arena, own->protocols.items[i].metadata),
        };
    }
    return (struct kl_consumer_metadata){ kl_modern_metadata_copy(arena, &metadata->modern), copy };
}

static void charge_group(struct kl_group *group)
{
    struct kl_consumer_group *consumer = kl_consumer_of(group);
    kl_modern_charge(group);
    kl_group_charge(group->shard, &consumer->charged_bytes,
                    consumer->assignors.size_bytes + consumer->protocol_counts.size_bytes);
}

void kl_consumer_init(struct kl_group *group)
{
    kl_modern_init(group, sizeof(struct kl_consumer_group));
}

static struct kl_consumer_pattern *find_or_create_pattern(struct kl_group *group,
                                                          struct kl_str text)
{
    struct kl_consumer_pattern *pattern =
        kl_map_get(&kl_consumer_of(group)->patterns, kl_str_bytes(text));
    if (!pattern) {
        pattern = KL_NEW(struct kl_consumer_pattern);
        pattern->text = kl_str_dup(text);
        kl_map_put(&kl_consumer_of(group)->patterns, kl_str_bytes(pattern->text), pattern);
    }
    return pattern;
}

/* Updates the pattern's memory charge and returns it. If the pattern has neither subscribers nor
 * stored matches, frees it and returns NULL. */
static struct kl_consumer_pattern *charge_or_free_pattern(struct kl_group *group,
                                                          struct kl_consumer_pattern *pattern)
{
    if (pattern->member_count > 0 || pattern->is_resolved) {
        kl_group_charge(group->shard, &pattern->charged_bytes,
                        sizeof(*pattern) + pattern->text.size + pattern->member_topics.size_bytes +
                            (pattern->topics.count * sizeof(struct kl_str)));
        return pattern;
    }
    kl_group_charge(group->shard, &pattern->charged_bytes, 0);
    kl_map_remove(&kl_consumer_of(group)->patterns, kl_str_bytes(pattern->text));
    kl_str_free(pattern->text);
    free(pattern);
    return NULL;
}

struct kl_consumer_pattern *kl_consumer_set_matches(struct kl_group *group, struct kl_str text,
                                                    const struct kl_str_array *topics)
{
    struct kl_consumer_pattern *pattern = find_or_create_pattern(group, text);
    pattern->is_resolved = topics != NULL;
    kl_names_set(&pattern->topics, topics ? *topics : (struct kl_str_array){ 0 },
                 &kl_modern_of(group)->topics);
    charge_group(group);
    return charge_or_free_pattern(group, pattern);
}

static void set_pattern(struct kl_group *group, struct kl_str *field, struct kl_str text)
{
    if (text.size > 0) {
        struct kl_consumer_pattern *pattern = find_or_create_pattern(group, text);
        pattern->member_count++;
        charge_or_free_pattern(group, pattern);
    }
    struct kl_consumer_pattern *old = kl_consumer_find_pattern(group, *field);
    if (old) {
        old->member_count--;
        charge_or_free_pattern(group, old);
    }
    kl_group_set_str(field, text);
}

void kl_consumer_set_member_matches(struct kl_modern_member *member,
                                    const struct kl_str_array *topics)
{
    struct kl_member_matches *own = &((struct kl_consumer_member *)member)->matches;
    struct kl_consumer_pattern *pattern =
        kl_consumer_find_pattern(member->group, kl_consumer_fields(member)->pattern);
    if (!pattern) {
        return;
    }
    pattern->known_count -= own->is_known;
    own->is_known = topics != NULL;
    pattern->known_count += own->is_known;
    kl_names_set(&own->topics, topics ? *topics : (struct kl_str_array){ 0 },
                 &pattern->member_topics);
    kl_group_charge(member->group->shard, &own->charged_bytes,
                    own->topics.count * sizeof(struct kl_str));
    charge_or_free_pattern(member->group, pattern);
}

static void set_fields(struct kl_modern_member *member, const struct kl_consumer_fields *fields)
{
    struct kl_consumer_group *consumer = kl_consumer_of(member->group);
    struct kl_consumer_fields *own = &((struct kl_consumer_member *)member)->own;
    const struct kl_str old_assignor = own->assignor;
    own->assignor = fields->assignor.data
                        ? kl_name_counts_add(&consumer->assignors, fields->assignor)
                        : KL_STR_NULL;
    if (old_assignor.data) {
        kl_name_counts_remove(&consumer->assignors, old_assignor);
    }
    consumer->classic_count -= own->protocols.count > 0;
    consumer->classic_count += fields->protocols.count > 0;
    kl_protocols_set(&own->protocols, fields->protocols, &consumer->protocol_counts);
    if (!kl_str_equal(own->pattern, fields->pattern)) {
        kl_consumer_set_member_matches(member, NULL);
    }
    set_pattern(member->group, &own->pattern, fields->pattern);
    charge_group(member->group);
}

void kl_consumer_set_metadata(struct kl_modern_member *member,
                              const struct kl_consumer_metadata *metadata)
{
    kl_modern_set_metadata(member, &metadata->modern, kl_consumer_metadata_size(metadata));
    set_fields(member, &metadata->own);
}

void kl_consumer_fini_member(struct kl_modern_member *member)
{
    set_fields(member, &(struct kl_consumer_fields){ 0 });
}

void kl_consumer_fini(struct kl_group *group)
{
    struct kl_consumer_group *consumer = kl_consumer_of(group);
    kl_modern_remove_all(group);
    KL_MAP_EACH(struct kl_consumer_pattern, pattern, &consumer->patterns) {
        kl_consumer_set_matches(group, pattern->text, NULL);
    }
    kl_map_fini(&consumer->patterns);
    kl_group_charge(group->shard, &consumer->charged_bytes, 0);
    kl_modern_fini(group);
}
