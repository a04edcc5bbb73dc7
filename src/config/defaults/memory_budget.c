/* Gives the memory budget for requests and replies, from the settings or from the size of the
 * memory. */
#include "klamm/config/budget.h"

#include "defaults/machine.h"
#include "klamm/config/config.h"

size_t kl_config_budget_bytes(const struct kl_config *config)
{
    const int64_t configured = kl_config_long(config, KL_SET_QUEUED_MAX_REQUEST_BYTES);
    if (configured > 0) {
        return (size_t)configured;
    }
    const size_t share = (size_t)kl_machine_memory_eighth();
    return KL_MIN(KL_MAX(share, 16 * KL_MIB), 512 * KL_MIB);
}
