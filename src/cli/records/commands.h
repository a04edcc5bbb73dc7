/* The commands that write, read and delete a topic's records.
 * Threads: the main thread. */
#pragma once

#include "command.h"

void kl_topic_produce(struct kl_cli *cli);
void kl_topic_consume(struct kl_cli *cli);
void kl_topic_trim(struct kl_cli *cli);
