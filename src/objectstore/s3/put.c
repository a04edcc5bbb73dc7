/* Stores an object. A worker reads the source one part at a time, and computes the part's MD5,
 * which S3 verifies. An object of one part is sent with PutObject, and a longer one as a multipart
 * upload, several parts at once. A part stays in memory until it is stored, so that it can be sent
 * again; all uploads share one limit on such parts. */
#include <openssl/evp.h>
#include <stdio.h>

#include "s3/internal.h"

#define MAX_PARTS 10000
#define MD5_BYTES 16
#define MD5_BASE64_BYTES 24

enum upload_state {
    UPLOAD_READING_FIRST_PART,
    UPLOAD_SENDING_WHOLE, /* With PutObject. */
    UPLOAD_CREATING,
    UPLOAD_SENDING_PARTS,
    UPLOAD_COMPLETING,
    UPLOAD_ABORTING,
};

struct part {
    struct upload *upload;
    struct kl_job job;
    struct kl_s3_request request;
    size_t index;
    struct kl_buf data;
    char md5[MD5_BASE64_BYTES + 1];
    enum kl_status read_status;
    bool is_last;
};

struct upload {
    struct kl_s3 *s3;
    struct kl_object_call *call;
    enum upload_state state;
    enum kl_status status; /* The first failure, whose message is in the operation. */
    struct kl_list link;   /* In uploads_awaiting_memory. */

    bool is_reading; /* It is waiting for memory, or a worker is reading a part. */
    bool has_read_last_part;
    size_t parts_in_memory;
    struct part *first_part; /* Held while the multipart upload is created. */

    /* The source's state, which belongs to the worker while it reads. */
    int64_t read_bytes;
    struct kl_buf surplus; /* What produce gave beyond the previous part. */
    bool has_produced_all;

    struct kl_s3_request request; /* Creates, completes or aborts the multipart upload. */
    char *id;
    KL_VEC(char *) etags;
    struct kl_buf completion;
};

static void advance(struct upload *upload);

/* Every part but the last has exactly the same size, which some S3 services require. */
static enum kl_status produce_part(struct part *part, size_t part_bytes, struct kl_error *error)
{
    struct upload *upload = part->upload;
    const struct kl_object_source *source = &upload->call->op->source;
    part->data = upload->surplus;
    upload->surplus = (struct kl_buf){ 0 };
    while (part->data.size < part_bytes && !upload->has_produced_all) {
        const enum kl_status status =
            source->produce(source->arg, &part->data, &upload->has_produced_all, error);
        if (status != KL_OK) {
            return status;
        }
    }
    if (part->data.size > part_bytes) {
        kl_buf_append(&upload->surplus, part->data.data + part_bytes, part->data.size - part_bytes);
        part->data.size = part_bytes;
    }
    part->is_last = upload->has_produced_all && upload->surplus.size == 0;
    return KL_OK;
}

static enum kl_status copy_part(struct part *part, size_t part_bytes, struct kl_error *error)
{
    const struct kl_object_source *source = &part->upload->call->op->source;
    const int64_t start = part->upload->read_bytes;
    const size_t left = (source->file ? (size_t)source->size : source->bytes.size) - (size_t)start;
    const size_t size = KL_MIN(left, part_bytes);
    part->is_last = size == left;
    if (size == 0) {
        return KL_OK;
    }
    if (source->file) {
        return kl_file_read(source->file, source->position + start,
                            kl_buf_extend(&part->data, size), size, error);
    }
    kl_buf_append(&part->data, source->bytes.data + start, size);
    return KL_OK;
}

static enum kl_status read_part(struct part *part, struct kl_error *error)
{
    struct upload *upload = part->upload;
    const size_t part_bytes = upload->s3->settings.part_bytes;
    if (upload->call->is_cancelled) {
        return KL_CANCELLED;
    }
    if (part->index == MAX_PARTS) {
        return kl_fail(error, KL_LIMIT, "it has more than %d parts", MAX_PARTS);
    }
    const enum kl_status status = upload->call->op->source.produce
                                      ? produce_part(part, part_bytes, error)
                                      : copy_part(part, part_bytes, error);
    if (status != KL_OK) {
        return status;
    }
    upload->read_bytes += (int64_t)part->data.size;
    uint8_t digest[MD5_BYTES];
    /* "-fips" lets a system in FIPS mode compute it, as it is no security measure here. */
    if (!EVP_Q_digest(NULL, "MD5", "-fips", kl_buf_bytes(&part->data).data, part->data.size, digest,
                      NULL)) {
        return kl_fail(error, KL_UNSUPPORTED, "OpenSSL offers no MD5 for the upload's checksum");
    }
    EVP_EncodeBlock((uint8_t *)part->md5, digest, sizeof(digest));
    return KL_OK;
}

static void read_part_on_worker(struct kl_job *job)
{
    struct part *part = KL_CONTAINER_OF(job, struct part, job);
    part->read_status = read_part(part, &part->request.error);
}

static void note_result(struct upload *upload, enum kl_status status, const struct kl_error *error)
{
    if (upload->status == KL_OK && status != KL_OK) {
        /* For a put, only the upload can be missing, and not the object. */
        upload->status = status == KL_NOT_FOUND ? KL_IO : status;
        upload->call->op->error = *error;
    }
}

static void on_part_read(struct kl_job *job);

static void grant_memory(struct kl_s3 *s3)
{
    while (s3->free_part_count > 0 && !kl_list_is_empty(&s3->uploads_awaiting_memory)) {
        struct upload *upload =
            KL_CONTAINER_OF(kl_list_pop_front(&s3->uploads_awaiting_memory), struct upload, link);
        s3->free_part_count--;
        upload->parts_in_memory++;
        struct part *part = KL_NEW(struct part);
        part->upload = upload;
        part->index = upload->etags.count;
        part->job = (struct kl_job){ .work = read_part_on_worker, .done = on_part_read };
        kl_executor_submit(s3->part_readers, &part->job, s3->loop);
    }
}

static void release_part(struct part *part)
{
    struct upload *upload = part->upload;
    kl_buf_fini(&part->data);
    free(part);
    upload->parts_in_memory--;
    upload->s3->free_part_count++;
    advance(upload);
}

/* An ETag goes back to S3 inside XML, so it may hold no markup. */
static enum kl_status on_part_reply(struct kl_s3_request *request, const struct kl_s3_reply *reply)
{
    const struct part *part = KL_CONTAINER_OF(request, struct part, request);
    if (!*reply->etag || strpbrk(reply->etag, "<>&")) {
        return kl_fail(&request->error, KL_IO, "the store's reply has no valid ETag");
    }
    part->upload->etags.items[part->index] = kl_strdup(reply->etag);
    return KL_OK;
}

static void on_part_sent(struct kl_s3_request *request, enum kl_status status)
{
    struct part *part = KL_CONTAINER_OF(request, struct part, request);
    note_result(part->upload, status, &request->error);
    release_part(part);
}

static void send_part(struct part *part)
{
    struct upload *upload = part->upload;
    KL_VEC_PUSH(&upload->etags, NULL);
    part->request = (struct kl_s3_request){
        .method = "PUT",
        .key = upload->call->op->key,
        .body = kl_buf_bytes(&part->data),
        .body_md5 = part->md5,
        .creates_object = !upload->id,
        .on_reply = on_part_reply,
        .on_done = on_part_sent,
        .call = upload->call,
    };
    if (upload->id) {
        char number[24];
        (void)snprintf(number, sizeof(number), "%zu", part->index + 1);
        kl_s3_query_add(&part->request, "partNumber", number);
        kl_s3_query_add(&part->request, "uploadId", upload->id);
    }
    kl_s3_send(upload->s3->client, &part->request);
}

static void finish(struct upload *upload)
{
    upload->call->op->stored_bytes = upload->read_bytes;
    kl_object_call_finish(upload->call, upload->status);
    KL_EACH(etag, upload->etags) {
        free(*etag);
    }
    KL_VEC_FINI(&upload->etags);
    kl_buf_fini(&upload->surplus);
    kl_buf_fini(&upload->completion);
    free(upload->id);
    free(upload);
}

static enum kl_status on_upload_reply(struct kl_s3_request *request,
                                      const struct kl_s3_reply *reply)
{
    struct upload *upload = KL_CONTAINER_OF(request, struct upload, request);
    if (upload->state == UPLOAD_COMPLETING) {
        return kl_s3_expect(reply->xml, "CompleteMultipartUploadResult", &request->error);
    }
    const char *id = kl_xml_text(reply->xml, "UploadId");
    if (!*id) {
        return kl_fail(&request->error, KL_IO, "the store's reply has no UploadId");
    }
    upload->id = kl_strdup(id);
    return KL_OK;
}

static void on_upload_request_done(struct kl_s3_request *request, enum kl_status status)
{
    struct upload *upload = KL_CONTAINER_OF(request, struct upload, request);
    note_result(upload, status, &request->error);
    if (upload->state != UPLOAD_CREATING) {
        advance(upload);
    } else if (status != KL_OK) {
        release_part(upload->first_part);
    } else {
        upload->state = UPLOAD_SENDING_PARTS;
        send_part(upload->first_part);
        advance(upload);
    }
}

/* Enters UPLOAD_CREATING, UPLOAD_COMPLETING or UPLOAD_ABORTING, and sends that state's request. */
static void send_upload_request(struct upload *upload, enum upload_state state)
{
    const bool aborts = state == UPLOAD_ABORTING;
    upload->state = state;
    upload->request = (struct kl_s3_request){
        .method = aborts ? "DELETE" : "POST",
        .key = upload->call->op->key,
        .body = aborts ? KL_BYTES_NULL : kl_buf_bytes(&upload->completion),
        .creates_object = state == UPLOAD_CREATING,
        .is_slow = state == UPLOAD_COMPLETING,
        .is_cleanup = aborts,
        .on_reply = aborts ? NULL : on_upload_reply,
        .on_done = on_upload_request_done,
        .call = upload->call,
    };
    kl_s3_query_add(&upload->request, upload->id ? "uploadId" : "uploads",
                    upload->id ? upload->id : "");
    kl_s3_send(upload->s3->client, &upload->request);
}

static void complete(struct upload *upload)
{
    kl_buf_printf(&upload->completion, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < upload->etags.count; i++) {
        kl_buf_printf(&upload->completion,
                      "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>", i + 1,
                      upload->etags.items[i]);
    }
    kl_buf_printf(&upload->completion, "</CompleteMultipartUpload>");
    send_upload_request(upload, UPLOAD_COMPLETING);
}

static void on_part_read(struct kl_job *job)
{
    struct part *part = KL_CONTAINER_OF(job, struct part, job);
    struct upload *upload = part->upload;
    upload->is_reading = false;
    upload->has_read_last_part = part->is_last;
    note_result(upload, part->read_status, &part->request.error);
    if (upload->status != KL_OK || (part->index > 0 && part->data.size == 0)) {
        release_part(part);
    } else if (part->index > 0) {
        send_part(part);
        advance(upload);
    } else if (part->is_last) {
        upload->state = UPLOAD_SENDING_WHOLE;
        send_part(part);
    } else {
        upload->first_part = part;
        send_upload_request(upload, UPLOAD_CREATING);
    }
}

/* Takes the next step after a part or a request has ended. It may free the upload. */
static void advance(struct upload *upload)
{
    struct kl_s3 *s3 = upload->s3;
    const bool has_failed = upload->status != KL_OK;
    if (has_failed) {
        kl_list_remove(&upload->link);
    }
    if (!has_failed && !upload->has_read_last_part) {
        if (!upload->is_reading) {
            upload->is_reading = true;
            kl_list_push_back(&s3->uploads_awaiting_memory, &upload->link);
        }
    } else if (upload->parts_in_memory == 0) {
        if (has_failed && upload->id && upload->state != UPLOAD_ABORTING) {
            send_upload_request(upload, UPLOAD_ABORTING);
        } else if (upload->state == UPLOAD_SENDING_PARTS) {
            complete(upload);
        } else {
            finish(upload);
        }
    }
    grant_memory(s3);
}

void kl_s3_put(struct kl_s3 *s3, struct kl_object_call *call)
{
    struct upload *upload = KL_NEW(struct upload);
    upload->s3 = s3;
    upload->call = call;
    upload->state = UPLOAD_READING_FIRST_PART;
    kl_list_init(&upload->link);
    advance(upload);
}
