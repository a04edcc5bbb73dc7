/* Encodes and decodes request and response headers, in the header version that each API version
 * uses. */
#include "klamm/protocol/frame.h"

#include "klamm/base/endian.h"

static int16_t request_header_version(const struct kl_api_schema *api, int16_t version)
{
    return version >= api->request.first_flexible ? 2 : 1;
}

static int16_t response_header_version(const struct kl_api_schema *api, int16_t version)
{
    /* The ApiVersions response always has header version 0, because a client reads it before it
     * knows which versions the broker supports (KIP-511). */
    return version >= api->response.first_flexible && api->key != KL_API_API_VERSIONS ? 1 : 0;
}

bool kl_decode_request_header(struct kl_decoder *decoder, struct kl_request_header *header)
{
    int16_t header_version = 1;
    if (decoder->rest.size >= 2 * sizeof(int16_t)) {
        const struct kl_api_schema *api = kl_api_schema_find(kl_load_i16(decoder->rest.data));
        const int16_t version = kl_load_i16(decoder->rest.data + sizeof(int16_t));
        if (api && kl_versions_have(api->versions, version)) {
            header_version = request_header_version(api, version);
        }
    }
    return kl_decode(decoder, &kl_request_header_schema, header_version, header);
}

bool kl_decode_response_header(struct kl_decoder *decoder, const struct kl_api_schema *api,
                               int16_t version, int32_t *correlation_id)
{
    struct kl_response_header header;
    if (!kl_decode(decoder, &kl_response_header_schema, response_header_version(api, version),
                   &header)) {
        return false;
    }
    *correlation_id = header.correlation_id;
    return true;
}

void kl_encode_request_header(struct kl_buf *out, const struct kl_api_schema *api, int16_t version,
                              int32_t correlation_id, struct kl_str client_id)
{
    struct kl_request_header header = kl_request_header_defaults;
    header.request_api_key = api->key;
    header.request_api_version = version;
    header.correlation_id = correlation_id;
    header.client_id = client_id;
    kl_encode_buf(out, &kl_request_header_schema, request_header_version(api, version), &header);
}

void kl_encode_response_header(struct kl_buf *out, const struct kl_api_schema *api, int16_t version,
                               int32_t correlation_id)
{
    const struct kl_response_header header = { .correlation_id = correlation_id };
    kl_encode_buf(out, &kl_response_header_schema, response_header_version(api, version), &header);
}

bool kl_encode_request(struct kl_chain *out, const struct kl_api_schema *api, int16_t version,
                       int32_t correlation_id, struct kl_str client_id, const void *request)
{
    const size_t prefix_at = out->buf.size;
    kl_buf_extend(&out->buf, KL_FRAME_PREFIX_SIZE);
    const size_t start = kl_chain_size(out);
    kl_encode_request_header(&out->buf, api, version, correlation_id, client_id);
    kl_encode(out, &api->request, version, request);

    const size_t size = kl_chain_size(out) - start;
    kl_store_i32(out->buf.data + prefix_at, (int32_t)KL_MIN(size, INT32_MAX));
    return size <= INT32_MAX;
}
