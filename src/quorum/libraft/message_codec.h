/* libraft's messages as QuorumMessage requests. They travel like any other, through the controller
 * listener's security and a decoder that checks lengths; libraft's own trusts them.
 * Threads: any. */
#pragma once

#include <raft.h>

#include "klamm/protocol/messages/quorum_message.h"

/* A type that libraft lacks: it only says who the sender is. */
#define KL_RAFT_HELLO 0

/* Fills in request from to_raft_id and type onwards. It then points into message and arena. */
void kl_raft_message_encode(const struct raft_message *message, struct kl_arena *arena,
                            struct kl_quorum_message_request *request);

/* False if the request makes no sense. Otherwise message has memory of its own, for libraft or
 * kl_raft_message_fini, and lacks only its server_address. */
KL_MUST_USE bool kl_raft_message_decode(const struct kl_quorum_message_request *request,
                                        struct raft_message *message);

/* Memory that libraft may free. Aborts on failure, as kl_alloc does. */
KL_ALLOCATES void *kl_raft_alloc(size_t size);

/* A copy of bytes, zero-padded to a multiple of 8 as libraft's files require. */
struct raft_buffer kl_raft_buffer_of(struct kl_bytes bytes);
