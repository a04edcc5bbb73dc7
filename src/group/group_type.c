/* Lists the table of operations for each type of group. */
#include "group_type.h"

const struct kl_group_ops *const kl_group_types[KL_GROUP_TYPE_COUNT] = {
    [KL_GROUP_TYPE_CLASSIC] = &kl_classic_group_ops,
    [KL_GROUP_TYPE_CONSUMER] = &kl_consumer_group_ops,
    [KL_GROUP_TYPE_SHARE] = &kl_share_group_ops,
    [KL_GROUP_TYPE_STREAMS] = &kl_streams_group_ops,
};
