/* Decodes the records of the topics in which the cluster keeps its own state.
 * Threads: any. */
#pragma once

#include <jansson.h>

#include "klamm/record/reader.h"

struct kl_internal_topic;

/* NULL unless the topic is one of those. */
const struct kl_internal_topic *kl_internal_topic_find(struct kl_str name);

/* Adds the record's type and contents to line. Returns false, and adds nothing, if the record is
 * malformed or has a type or a version that Klamm does not know. */
bool kl_internal_record_decode(const struct kl_internal_topic *topic,
                               const struct kl_record *record, json_t *line);
