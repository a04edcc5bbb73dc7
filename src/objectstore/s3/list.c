/* Lists one page of objects with ListObjectsV2. */
#include "s3/internal.h"

static enum kl_status on_reply(struct kl_s3_request *request, const struct kl_s3_reply *reply)
{
    return kl_s3_read_listing(reply->xml, request->call->op, &request->error);
}

void kl_s3_list(struct kl_s3 *s3, struct kl_object_call *call)
{
    struct kl_s3_request *request = KL_NEW(struct kl_s3_request);
    *request = (struct kl_s3_request){
        .method = "GET",
        .key = "",
        .on_reply = on_reply,
        .on_done = kl_s3_finish_single_request,
        .call = call,
    };
    if (call->op->page_token) {
        kl_s3_query_add(request, "continuation-token", call->op->page_token);
    }
    kl_s3_query_add(request, "list-type", "2");
    kl_s3_query_add(request, "prefix", call->op->key);
    kl_s3_send(s3->client, request);
}
