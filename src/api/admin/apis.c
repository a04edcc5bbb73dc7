/* The API table's rows and handlers for requests that the active controller processes: brokers' own
 * requests to it, and the admin requests that brokers forward. */
#include "admin/controller_handler.h"
#include "configs/configs.h"
#include "klamm/controller/controller.h"
#include "klamm/protocol/messages/allocate_producer_ids.h"
#include "klamm/protocol/messages/alter_configs.h"
#include "klamm/protocol/messages/alter_partition.h"
#include "klamm/protocol/messages/alter_partition_reassignments.h"
#include "klamm/protocol/messages/assign_replicas_to_dirs.h"
#include "klamm/protocol/messages/broker_heartbeat.h"
#include "klamm/protocol/messages/broker_registration.h"
#include "klamm/protocol/messages/controller_registration.h"
#include "klamm/protocol/messages/create_partitions.h"
#include "klamm/protocol/messages/create_topics.h"
#include "klamm/protocol/messages/delete_topics.h"
#include "klamm/protocol/messages/elect_leaders.h"
#include "klamm/protocol/messages/incremental_alter_configs.h"
#include "klamm/protocol/messages/list_partition_reassignments.h"
#include "klamm/protocol/messages/report_log_ends.h"
#include "klamm/protocol/messages/unregister_broker.h"
#include "klamm/protocol/messages/unregister_controller.h"
#include "klamm/protocol/messages/update_features.h"

static void watch_connection(struct kl_request *request, void *response)
{
    const struct kl_broker_heartbeat_request *heartbeat = request->body;
    if (((const struct kl_broker_heartbeat_response *)response)->error_code == KL_WIRE_NONE) {
        kl_controller_watch_broker(request->services->controller, heartbeat->broker_id,
                                   request->call);
    }
}

KL_CONTROLLER_HANDLERS(broker_heartbeat, watch_connection)
KL_CONTROLLER_HANDLERS(broker_registration, NULL)
KL_CONTROLLER_HANDLERS(controller_registration, NULL)
KL_CONTROLLER_HANDLERS(allocate_producer_ids, NULL)
KL_CONTROLLER_HANDLERS(alter_partition, NULL)
KL_CONTROLLER_HANDLERS(assign_replicas_to_dirs, NULL)
KL_CONTROLLER_HANDLERS(report_log_ends, NULL)
KL_CONTROLLER_HANDLERS(create_topics, NULL)
KL_CONTROLLER_HANDLERS(delete_topics, NULL)
KL_CONTROLLER_HANDLERS(create_partitions, NULL)
KL_CONTROLLER_HANDLERS(alter_configs, NULL)
KL_CONTROLLER_HANDLERS(incremental_alter_configs, kl_api_alter_controller_loggers)
KL_CONTROLLER_HANDLERS(elect_leaders, NULL)
KL_CONTROLLER_HANDLERS(alter_partition_reassignments, NULL)
KL_CONTROLLER_HANDLERS(list_partition_reassignments, NULL)
KL_CONTROLLER_HANDLERS(unregister_broker, NULL)
KL_CONTROLLER_HANDLERS(unregister_controller, NULL)
KL_CONTROLLER_HANDLERS(update_features, NULL)

const struct kl_api kl_admin_apis[] = {
    { KL_CONTROLLER_API(broker_registration, 0, 4) },
    { KL_CONTROLLER_API(broker_heartbeat, 0, 2) },
    { KL_CONTROLLER_API(controller_registration, 0, 0) },
    { KL_CONTROLLER_API(allocate_producer_ids, 0, 0) },
    { KL_CONTROLLER_API(alter_partition, 2, 3) },
    { KL_CONTROLLER_API(assign_replicas_to_dirs, 0, 0) },
    { KL_CONTROLLER_API(report_log_ends, 0, 0), .is_advertised_extension = true },

    { KL_CONTROLLER_API(create_topics, 2, 7), .is_forwarded = true },
    { KL_CONTROLLER_API(delete_topics, 1, 6), .is_forwarded = true },
    { KL_CONTROLLER_API(create_partitions, 0, 3), .is_forwarded = true },
    { KL_CONTROLLER_API(alter_configs, 0, 2), .is_forwarded = true },
    { KL_CONTROLLER_API(incremental_alter_configs, 0, 1), .is_forwarded = true },
    { KL_CONTROLLER_API(elect_leaders, 0, 2), .is_forwarded = true },
    { KL_CONTROLLER_API(alter_partition_reassignments, 0, 1), .is_forwarded = true },
    { KL_CONTROLLER_API(list_partition_reassignments, 0, 0), .is_forwarded = true },
    { KL_CONTROLLER_API(unregister_broker, 0, 0), .is_forwarded = true },
    { KL_CONTROLLER_API(unregister_controller, 0, 0), .is_forwarded = true },
    { KL_CONTROLLER_API(update_features, 0, 2), .is_forwarded = true },
    { 0 },
};
