/* Asks the controller for the ISR changes that leaders propose, with AlterPartition. */
#pragma once

#include "controller/request_batcher.h"

extern const struct kl_request_batch_kind kl_alter_partition_batch_kind;
