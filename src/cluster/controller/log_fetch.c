/* Extracts the partition result and the leader hint from a metadata Fetch response. */
#include "controller/log_fetch.h"

#include "klamm/base/vec.h"
#include "klamm/protocol/errors.h"

const struct kl_fetch_response_partition *
kl_log_fetch_result(const struct kl_fetch_response *response)
{
    if (response->error_code != KL_WIRE_NONE || response->responses.count != 1 ||
        response->responses.items[0].partitions.count != 1) {
        return NULL;
    }
    return response->responses.items[0].partitions.items;
}

struct kl_controller_hint kl_log_fetch_hint(const struct kl_fetch_response *response)
{
    const struct kl_fetch_response_partition *result =
        response->responses.items[0].partitions.items;
    struct kl_controller_hint hint = { .id = result->current_leader.leader_id,
                                       .epoch = result->current_leader.leader_epoch };
    KL_EACH(endpoint, response->node_endpoints) {
        if (endpoint->node_id == hint.id) {
            hint.host = endpoint->host;
            hint.port = endpoint->port;
        }
    }
    return hint;
}
