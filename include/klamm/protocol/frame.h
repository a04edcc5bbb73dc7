/* Encodes and decodes the framing of requests and responses: a 32-bit size, a header and a body.
 * The header's version depends on the API and its version.
 * Threads: any. */
#pragma once

#include "klamm/protocol/messages/headers.h"
#include "klamm/protocol/schema.h"

/* The decode functions start just after the frame's size, and leave decoder->rest at the start of
 * the body. They need no arena. */

/* Succeeds even if the API key or its version is unknown. The caller must check both before it
 * decodes the body. */
KL_MUST_USE bool kl_decode_request_header(struct kl_decoder *decoder,
                                          struct kl_request_header *header);

KL_MUST_USE bool kl_decode_response_header(struct kl_decoder *decoder,
                                           const struct kl_api_schema *api, int16_t version,
                                           int32_t *correlation_id);

/* kl_encode_request appends a whole frame, including its size. For a request inside an Envelope,
 * omit the first KL_FRAME_PREFIX_SIZE bytes. Returns false if the frame exceeds the 2 GiB that the
 * size field can express; the chain must then not be sent. */
#define KL_FRAME_PREFIX_SIZE ((size_t)4)

bool kl_encode_request(struct kl_chain *out, const struct kl_api_schema *api, int16_t version,
                       int32_t correlation_id, struct kl_str client_id, const void *request);

/* These encode only a header, for use with a body that is already encoded. */
void kl_encode_request_header(struct kl_buf *out, const struct kl_api_schema *api, int16_t version,
                              int32_t correlation_id, struct kl_str client_id);

void kl_encode_response_header(struct kl_buf *out, const struct kl_api_schema *api, int16_t version,
                               int32_t correlation_id);
