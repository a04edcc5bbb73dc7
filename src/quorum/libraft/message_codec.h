/* Converts between libraft's messages and QuorumMessage requests. As ordinary Kafka-protocol
 * requests, the messages get the controller listener's authentication and encryption, and a decoder
 * that validates lengths, which libraft's own decoder does not.
 * Threads: any. */
#pragma once

#include <raft.h>

#include "klamm/protocol/messages/quorum_message.h"

/* A message type that Klamm adds to libraft's. It carries only the sender's identity and
 * report. */
#define KL_RAFT_PROGRESS_REPORT 0

/* Fills in the fields of request that come from message, including to_raft_id and type. request
 * then points into message and arena. */
void kl_raft_message_encode(const struct raft_message *message, struct kl_arena *arena,
                            struct kl_quorum_message_request *request);

/* Returns false if the request is invalid. Otherwise message is complete except for server_address,
 * and owns its memory, which libraft or kl_raft_message_fini must free. */
KL_MUST_USE bool kl_raft_message_decode(const struct kl_quorum_message_request *request,
                                        struct raft_message *message);

/* Allocates zeroed memory that libraft may free. Aborts on failure, as kl_alloc does. */
KL_ALLOCATES void *kl_raft_alloc(size_t size);

/* A copy of bytes, zero-padded to a multiple of 8 as libraft's files require. */
struct raft_buffer kl_raft_buffer_of(struct kl_bytes bytes);
