/* Creates, finds and frees groups of every type, and accounts for their memory. */
#include "group.h"

#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metrics/refusals.h"
#include "offsets/expiration.h"
#include "offsets/offsets.h"

/* The approximate overhead per object of the allocator and of a hash table entry. */
#define OBJECT_OVERHEAD_BYTES 96

const char *kl_group_state_name(enum kl_group_state state)
{
    static const char *const names[KL_GROUP_STATE_COUNT] = {
        [KL_GROUP_EMPTY] = "Empty",
        [KL_GROUP_PREPARING_REBALANCE] = "PreparingRebalance",
        [KL_GROUP_COMPLETING_REBALANCE] = "CompletingRebalance",
        [KL_GROUP_STABLE] = "Stable",
        [KL_GROUP_ASSIGNING] = "Assigning",
        [KL_GROUP_RECONCILING] = "Reconciling",
        [KL_GROUP_NOT_READY] = "NotReady",
    };
    return names[state];
}

struct kl_group *kl_group_find(const struct kl_group_shard *shard, struct kl_str id)
{
    return kl_map_get(&shard->groups, kl_str_bytes(id));
}

static size_t group_size(struct kl_str id)
{
    /* The extra KiB covers the initial hash tables for the group's members and offsets. */
    return sizeof(struct kl_group) + id.size + KL_KIB;
}

struct kl_group *kl_group_find_or_create(struct kl_group_shard *shard, struct kl_str id)
{
    struct kl_group *group = kl_group_find(shard, id);
    if (group) {
        return group;
    }
    group = KL_NEW(struct kl_group);
    group->shard = shard;
    group->id = kl_str_dup(id);
    group->type = KL_GROUP_TYPE_CLASSIC;
    kl_group_ops(group)->init(group);
    kl_map_put(&shard->groups, kl_str_bytes(group->id), group);
    kl_group_charge(shard, &group->charged_bytes, group_size(id));
    return group;
}

struct kl_group *kl_group_create(struct kl_coordinator_context *context, struct kl_str id)
{
    if (!kl_group_may_grow(context, KL_ALLOCATION_NEW, group_size(id))) {
        return NULL;
    }
    struct kl_group *group = kl_group_find_or_create(context->state, id);
    kl_offsets_schedule_expiration(context, group);
    return group;
}

void kl_group_free(struct kl_group *group)
{
    struct kl_group_shard *shard = group->shard;
    kl_group_ops(group)->fini(group);
    kl_offsets_clear(group);
    kl_coordinator_timer_cancel(shard->timers, &group->expiration_timer);
    kl_map_remove(&shard->groups, kl_str_bytes(group->id));
    kl_group_charge(shard, &group->charged_bytes, 0);
    kl_str_free(group->id);
    free(group);
}

void kl_group_reset(struct kl_group *group, enum kl_group_type type)
{
    kl_group_ops(group)->fini(group);
    group->type = type;
    kl_group_ops(group)->init(group);
}

void kl_group_remove_membership(struct kl_group *group)
{
    kl_group_reset(group, KL_GROUP_TYPE_CLASSIC);
    if (group->topics.count == 0 && !group->is_converting) {
        kl_group_free(group);
    }
}

void kl_group_write_deletion(struct kl_coordinator_context *context, struct kl_group *group)
{
    kl_offsets_delete_all(context, group);
    kl_group_ops(group)->write_tombstones(context, group);
}

void kl_group_write_conversion(struct kl_coordinator_context *context, struct kl_group *group)
{
    group->is_converting = true;
    kl_group_ops(group)->write_tombstones(context, group);
    group->is_converting = false;
}

struct kl_group_summary kl_group_summarise(const struct kl_group *group)
{
    const struct kl_group_ops *ops = kl_group_ops(group);
    return (struct kl_group_summary){
        .id = group->id,
        .type = ops->name,
        .state = ops->state(group),
        .member_count = ops->member_count(group),
    };
}

bool kl_group_is_empty(const struct kl_group *group)
{
    return kl_group_ops(group)->is_empty(group);
}

void kl_group_charge(struct kl_group_shard *shard, size_t *charged_bytes, size_t size_bytes)
{
    const size_t charge = size_bytes > 0 ? size_bytes + OBJECT_OVERHEAD_BYTES : 0;
    if (charge == *charged_bytes) {
        /* A typical offset commit ends here, and so avoids the counter that all loops share. */
        return;
    }
    atomic_fetch_add_explicit(&shard->memory->used_bytes, (int64_t)charge - (int64_t)*charged_bytes,
                              memory_order_relaxed);
    shard->charged_bytes = shard->charged_bytes - *charged_bytes + charge;
    *charged_bytes = charge;
}

int64_t kl_group_free_bytes(const struct kl_coordinator_context *context)
{
    const struct kl_group_shard *shard = context->state;
    return kl_config_long(context->config, KL_SET_KLAMM_GROUP_MAX_MEMORY_BYTES) -
           atomic_load_explicit(&shard->memory->used_bytes, memory_order_relaxed);
}

bool kl_group_may_grow(const struct kl_coordinator_context *context,
                       enum kl_group_allocation allocation, size_t size_bytes)
{
    const int64_t limit = kl_config_long(context->config, KL_SET_KLAMM_GROUP_MAX_MEMORY_BYTES);
    const int64_t used = limit - kl_group_free_bytes(context);
    const int64_t allowance = allocation == KL_ALLOCATION_GROWTH ? limit / 4 : 0;
    if (used + (int64_t)size_bytes - allowance <= limit) {
        return true;
    }
    kl_refusal_note(&(struct kl_refusal){ .limit = "klamm.group.max.memory.bytes" });
    KL_LOG_LIMITED(GROUP, WARN,
                   "refusing new groups, members and offsets: groups hold %lld bytes, and "
                   "klamm.group.max.memory.bytes is %lld",
                   (long long)used, (long long)limit);
    return false;
}

void kl_group_set_str(struct kl_str *field, struct kl_str value)
{
    if (!field->data == !value.data && kl_str_equal(*field, value)) {
        return;
    }
    const struct kl_str copy = kl_str_dup(value);
    kl_str_free(*field);
    *field = copy;
}
