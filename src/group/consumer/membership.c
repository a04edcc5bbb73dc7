/* Decides what follows a membership change in a consumer group. */
#include "consumer/membership.h"

#include "consumer/consumer_records.h"
#include "consumer/migration.h"

bool kl_consumer_needs_new_epoch(const struct kl_group *group,
                                 const struct kl_modern_member *member,
                                 const struct kl_consumer_metadata *metadata)
{
    const struct kl_consumer_metadata old =
        member ? kl_consumer_metadata_of(member) : (struct kl_consumer_metadata){ 0 };
    return !group || !kl_consumer_of(group) ||
           !kl_names_equal(old.modern.topics, metadata->modern.topics) ||
           !kl_str_equal(old.own.pattern, metadata->own.pattern) ||
           !kl_str_equal(old.own.assignor, metadata->own.assignor);
}

void kl_consumer_after_removals(struct kl_coordinator_context *context, struct kl_group *group)
{
    kl_consumer_write_pattern_removals(context, group);
    if (kl_migration_should_downgrade(context, group)) {
        kl_migrate_to_classic(context, group, true);
    } else {
        kl_modern_bump_after_removals(context, group);
    }
}
