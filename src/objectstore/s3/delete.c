/* Deletes an object. It first aborts any multipart upload of that key that a crash left unfinished,
 * because S3 keeps, and bills, such parts for ever. */
#include "klamm/base/logging.h"
#include "s3/internal.h"

struct deletion {
    struct kl_s3_request request;
    struct kl_s3 *s3;
    struct kl_arena arena;
    KL_VEC(const char *) upload_ids;
};

static struct deletion *deletion_of(struct kl_s3_request *request)
{
    return KL_CONTAINER_OF(request, struct deletion, request);
}

static void finish(struct kl_s3_request *request, enum kl_status status)
{
    struct deletion *deletion = deletion_of(request);
    request->call->op->error = request->error;
    kl_object_call_finish(request->call, status == KL_NOT_FOUND ? KL_OK : status);
    KL_VEC_FINI(&deletion->upload_ids);
    kl_arena_fini(&deletion->arena);
    free(deletion);
}

/* Follows the listing and each abort: aborts the next upload, or else deletes the object. */
static void delete_next(struct kl_s3_request *request, enum kl_status status)
{
    struct deletion *deletion = deletion_of(request);
    if (status == KL_IO || status == KL_TIMEOUT || status == KL_CANCELLED) {
        finish(request, status);
        return;
    }
    /* The plug-in needs no permission for this, so a policy that was written for it may lack it. */
    if (status == KL_DENIED) {
        KL_LOG_LIMITED(STORAGE, WARN,
                       "cannot clean up unfinished uploads; allow s3:ListBucketMultipartUploads "
                       "and s3:AbortMultipartUpload: %s",
                       request->error.message);
    }
    const bool has_upload = deletion->upload_ids.count > 0;
    *request = (struct kl_s3_request){
        .method = "DELETE",
        .key = request->call->op->key,
        .on_done = has_upload ? delete_next : finish,
        .call = request->call,
    };
    if (has_upload) {
        kl_s3_query_add(request, "uploadId",
                        deletion->upload_ids.items[--deletion->upload_ids.count]);
    }
    kl_s3_send(deletion->s3->client, request);
}

static enum kl_status on_uploads_listed(struct kl_s3_request *request,
                                        const struct kl_s3_reply *reply)
{
    struct deletion *deletion = deletion_of(request);
    if (kl_s3_expect(reply->xml, "ListMultipartUploadsResult", &request->error) != KL_OK) {
        /* A service without this call may answer with a listing of objects. */
        return reply->xml ? KL_UNSUPPORTED : KL_IO;
    }
    for (const struct kl_xml *upload = reply->xml->first_child; upload; upload = upload->next) {
        const struct kl_str id = kl_str_from(kl_xml_text(upload, "UploadId"));
        if (id.size > 0 && strcmp(kl_xml_text(upload, "Key"), request->call->op->key) == 0) {
            KL_VEC_PUSH(&deletion->upload_ids, kl_arena_str(&deletion->arena, id).data);
        }
    }
    return KL_OK;
}

void kl_s3_delete(struct kl_s3 *s3, struct kl_object_call *call)
{
    struct deletion *deletion = KL_NEW(struct deletion);
    deletion->s3 = s3;
    deletion->request = (struct kl_s3_request){
        .method = "GET",
        .key = "",
        .on_reply = on_uploads_listed,
        .on_done = delete_next,
        .call = call,
    };
    kl_s3_query_add(&deletion->request, "prefix", call->op->key);
    kl_s3_query_add(&deletion->request, "uploads", "");
    kl_s3_send(s3->client, &deletion->request);
}
