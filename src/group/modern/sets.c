/* Implements sorted sets of partitions and of topic names. */
#include "modern/sets.h"

#include "klamm/base/name_counts.h"

/* Sorts items and removes duplicates. Returns the new count. */
static size_t sort_distinct(void *items, size_t count, size_t size,
                            int (*compare)(const void *, const void *))
{
    if (count < 2) {
        return count;
    }
    qsort(items, count, size, compare);
    char *bytes = items;
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (compare(bytes + ((kept - 1) * size), bytes + (i * size)) != 0) {
            memmove(bytes + (kept++ * size), bytes + (i * size), size);
        }
    }
    return kept;
}

static int compare_partitions(const void *a, const void *b)
{
    const struct kl_assigned_partition *left = a;
    const struct kl_assigned_partition *right = b;
    const int order = memcmp(left->topic_id.bytes, right->topic_id.bytes, sizeof(left->topic_id));
    return order != 0 ? order
                      : (left->partition > right->partition) - (left->partition < right->partition);
}

void kl_assignment_set_add(struct kl_arena *arena, struct kl_assignment_set *set,
                           struct kl_assigned_partition entry)
{
    set->items = kl_items_push(arena, set->items, set->count, &set->capacity, sizeof(entry), NULL);
    set->items[set->count++] = entry;
}

void kl_assignment_set_add_topic(struct kl_arena *arena, struct kl_assignment_set *set,
                                 struct kl_uuid topic_id, struct kl_i32_array partitions,
                                 int32_t epoch)
{
    KL_EACH(partition, partitions) {
        kl_assignment_set_add(arena, set,
                              (struct kl_assigned_partition){ topic_id, *partition, epoch });
    }
}

void kl_assignment_set_sort(struct kl_assignment_set *set)
{
    set->count = sort_distinct(set->items, set->count, sizeof(*set->items), compare_partitions);
}

const struct kl_assigned_partition *
kl_assignment_set_find(struct kl_assignment_set set, const struct kl_assigned_partition *entry)
{
    return set.count > 0 ? bsearch(entry, set.items, set.count, sizeof(*entry), compare_partitions)
                         : NULL;
}

size_t kl_assignment_set_count_common(struct kl_assignment_set a, struct kl_assignment_set b)
{
    size_t count = 0;
    KL_EACH(entry, a) {
        count += kl_assignment_set_find(b, entry) != NULL;
    }
    return count;
}

bool kl_assignment_set_equal(struct kl_assignment_set a, struct kl_assignment_set b)
{
    bool is_equal = a.count == b.count;
    for (size_t i = 0; is_equal && i < a.count; i++) {
        is_equal = compare_partitions(&a.items[i], &b.items[i]) == 0;
    }
    return is_equal;
}

struct kl_assignment_set kl_assignment_set_copy(struct kl_arena *arena,
                                                struct kl_assignment_set set)
{
    struct kl_assignment_set copy = { 0 };
    KL_EACH(entry, set) {
        kl_assignment_set_add(arena, &copy, *entry);
    }
    return copy;
}

void kl_assignment_set_replace(struct kl_assignment_set *field, struct kl_assignment_set value)
{
    struct kl_assigned_partition *items =
        value.count > 0 ? kl_memdup(value.items, value.count * sizeof(*items)) : NULL;
    free(field->items);
    *field = (struct kl_assignment_set){ .items = items, .count = value.count };
}

bool kl_assignment_set_next_topic(struct kl_assignment_set *rest, struct kl_arena *arena,
                                  struct kl_assignment_topic *run)
{
    if (rest->count == 0) {
        return false;
    }
    size_t count = 1;
    run->topic_id = rest->items[0].topic_id;
    while (count < rest->count && kl_uuid_equal(rest->items[count].topic_id, run->topic_id)) {
        count++;
    }
    run->partitions = kl_i32_array(arena, count);
    run->epochs = kl_i32_array(arena, count);
    for (size_t i = 0; i < count; i++) {
        run->partitions.items[i] = rest->items[i].partition;
        run->epochs.items[i] = rest->items[i].epoch;
    }
    rest->items += count;
    rest->count -= count;
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return kl_str_compare(*(const struct kl_str *)a, *(const struct kl_str *)b);
}

struct kl_str_array kl_names_sorted(struct kl_arena *arena, struct kl_str_array names)
{
    struct kl_str_array sorted = kl_str_array(arena, names.count);
    for (size_t i = 0; i < names.count; i++) {
        sorted.items[i] = names.items[i];
    }
    sorted.count = sort_distinct(sorted.items, names.count, sizeof(*names.items), compare_names);
    return sorted;
}

struct kl_str_array kl_names_copy(struct kl_arena *arena, struct kl_str_array names)
{
    const struct kl_str_array copy = kl_str_array(arena, names.count);
    for (size_t i = 0; i < names.count; i++) {
        copy.items[i] = kl_arena_str(arena, names.items[i]);
    }
    return copy;
}

bool kl_names_have(struct kl_str_array names, struct kl_str name)
{
    return names.count > 0 && bsearch(&name, names.items, names.count, sizeof(name), compare_names);
}

bool kl_names_equal(struct kl_str_array a, struct kl_str_array b)
{
    if (a.count != b.count) {
        return false;
    }
    for (size_t i = 0; a.items != b.items && i < a.count; i++) {
        if (!kl_str_equal(a.items[i], b.items[i])) {
            return false;
        }
    }
    return true;
}

size_t kl_names_size(struct kl_str_array names)
{
    size_t size = 0;
    KL_EACH(name, names) {
        size += sizeof(*name) + name->size;
    }
    return size;
}

void kl_names_set(struct kl_str_array *field, struct kl_str_array value,
                  struct kl_name_counts *counts)
{
    /* Members of a group mostly subscribe to the same topics, so they share the strings in
     * counts. */
    struct kl_str *items = value.count > 0 ? KL_NEW_ARRAY(struct kl_str, value.count) : NULL;
    for (size_t i = 0; i < value.count; i++) {
        items[i] = kl_name_counts_add(counts, value.items[i]);
    }
    KL_EACH(name, *field) {
        kl_name_counts_remove(counts, *name);
    }
    free(field->items);
    *field = (struct kl_str_array){ .items = items, .count = value.count };
}
