/* Removes a broker's registration.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* Also takes the broker out of the ISRs and closes its session. Refreshes op->image. */
void kl_unregister_broker(struct kl_operation *op, const struct kl_node_image *broker);
