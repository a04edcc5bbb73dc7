/* Sends the ISR changes that leaders propose to the controller, with AlterPartition (KIP-497). */
#pragma once

#include "controller/request_batcher.h"

extern const struct kl_request_batch_kind kl_alter_partition_batch_kind;
