/* The phases of a round of planning, in the order in which they run. Each changes the model for
 * the goals in its options, and adds what it could not do to failures.
 * Threads: the model's owner. */
#pragma once

#include "unmet.h"

/* The goals that name the replicas to change: evacuate, replicate, racks and relieve. */
void kl_repair(struct kl_model *model, struct kl_failures *failures);

/* Evens out replicas, bytes and writes between brokers. */
void kl_even_replicas(struct kl_model *model, struct kl_failures *failures);

void kl_even_dirs(struct kl_model *model, struct kl_failures *failures);

/* Drains and undrains brokers, chooses the leaders of the partitions whose replicas changed, and
 * evens out leaders and reads. */
void kl_even_leaders(struct kl_model *model, struct kl_failures *failures);
