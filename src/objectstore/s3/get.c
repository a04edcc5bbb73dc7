/* Reads an object, or a range of one, with GetObject. */
#include "s3/internal.h"

static enum kl_status on_reply(struct kl_s3_request *request, const struct kl_s3_reply *reply)
{
    return kl_s3_check_range(reply, request->received_bytes, &request->call->op->range,
                             &request->error);
}

static void on_done(struct kl_s3_request *request, enum kl_status status)
{
    /* Only in an empty object is there no range that starts at 0. */
    const bool is_empty = status == KL_CORRUPT && request->call->op->range.is_whole_object;
    kl_s3_finish_single_request(request, is_empty ? KL_OK : status);
}

void kl_s3_get(struct kl_s3 *s3, struct kl_object_call *call)
{
    struct kl_s3_request *request = KL_NEW(struct kl_s3_request);
    *request = (struct kl_s3_request){
        .method = "GET",
        .key = call->op->key,
        .reads_object = true,
        .on_reply = on_reply,
        .on_done = on_done,
        .call = call,
    };
    kl_s3_send(s3->client, request);
}
