/* Requests and responses as they travel: a 32-bit size, a header, and a body. The layout of the
 * header follows from the API and its version.
 * Threads: any. */
#pragma once

#include "klamm/protocol/messages/headers.h"
#include "klamm/protocol/schema.h"

/* The decoders take a frame from behind its size and leave decoder->rest at the body. They use
 * no arena. */

/* An unknown API, or a version past its range, is not a failure here: the caller judges those,
 * and must not read the body. */
KL_MUST_USE bool kl_decode_request_header(struct kl_decoder *decoder,
                                          struct kl_request_header *header);

KL_MUST_USE bool kl_decode_response_header(struct kl_decoder *decoder,
                                           const struct kl_api_schema *api, int16_t version,
                                           int32_t *correlation_id);

/* Appends a whole frame, size included. Inside an Envelope, leave off its first
 * KL_FRAME_PREFIX_SIZE bytes. False if the frame is past the 2 GiB that its size can state: the
 * chain must then not be sent. */
#define KL_FRAME_PREFIX_SIZE ((size_t)4)

bool kl_encode_request(struct kl_chain *out, const struct kl_api_schema *api, int16_t version,
                       int32_t correlation_id, struct kl_str client_id, const void *request);

/* The headers alone, for a body that is already encoded. */
void kl_encode_request_header(struct kl_buf *out, const struct kl_api_schema *api, int16_t version,
                              int32_t correlation_id, struct kl_str client_id);

void kl_encode_response_header(struct kl_buf *out, const struct kl_api_schema *api, int16_t version,
                               int32_t correlation_id);
