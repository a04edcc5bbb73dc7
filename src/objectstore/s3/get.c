/* Reads an object, or a range of one, with GetObject. */
#include "s3/internal.h"

static enum kl_status on_reply(struct kl_s3_request *request, const struct kl_s3_reply *reply)
{
    const struct kl_object_range *range = &request->call->op->range;
    if (!range->is_whole_object) {
        return kl_s3_check_range(reply, request->received_bytes, range, &request->error);
    }
    /* Without an ETag, the body is an error or a proxy's page, and not the object. */
    return reply->http_status == 200 && *reply->etag
               ? KL_OK
               : kl_fail(&request->error, KL_IO, "the store's reply is not the whole object");
}

void kl_s3_get(struct kl_s3 *s3, struct kl_object_call *call)
{
    struct kl_s3_request *request = KL_NEW(struct kl_s3_request);
    *request = (struct kl_s3_request){
        .method = "GET",
        .key = call->op->key,
        .reads_object = true,
        .on_reply = on_reply,
        .on_done = kl_s3_finish_single_request,
        .call = call,
    };
    kl_s3_send(s3->client, request);
}
