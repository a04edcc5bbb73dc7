/* Chooses the id of a new cluster. */
#include "klamm/base/uuid.h"
#include "klamm/config/config.h"

char *kl_config_new_cluster_id(const struct kl_config *config)
{
    const char *chosen = kl_config_text(config, KL_SET_CLUSTER_ID);
    return kl_format("%s", chosen && *chosen ? chosen : kl_uuid_format(kl_uuid_random()).text);
}
