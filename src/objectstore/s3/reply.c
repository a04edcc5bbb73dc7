/* Turns S3's errors into statuses and messages that name the cause, and validates its replies. */
#include "s3/reply.h"

#include <inttypes.h>

/* S3's own message is quoted only for other codes, because for these it may echo a credential. */
static const struct known_error {
    const char *code;
    struct kl_s3_verdict verdict;
    const char *cause;
} known_errors[] = {
    { "NoSuchKey", { KL_NOT_FOUND }, "there is no such object" },
    { "NoSuchUpload", { KL_NOT_FOUND }, "the upload has already ended" },
    { "NoSuchBucket", { KL_INVALID }, "the bucket does not exist" },
    { "InvalidRange", { KL_CORRUPT }, "the object ends before the range" },
    { "RequestTimeTooSkewed",
      { KL_INVALID },
      "this machine's clock and the store's are more than 15 minutes apart" },
    { "InvalidAccessKeyId",
      { KL_DENIED, .refuses_credentials = true },
      "the store does not know the access key" },
    { "SignatureDoesNotMatch",
      { KL_DENIED, .refuses_credentials = true },
      "the secret access key is wrong" },
    { "InvalidToken", { KL_DENIED, .refuses_credentials = true }, "the session token is wrong" },
    { "ExpiredToken",
      { KL_DENIED, .is_temporary = true, .refuses_credentials = true },
      "the credentials have expired" },
    { "TokenRefreshRequired",
      { KL_DENIED, .is_temporary = true, .refuses_credentials = true },
      "the credentials have expired" },
    { "BadDigest", { KL_IO, .is_temporary = true }, "the data was damaged on its way" },
    { "IncompleteBody", { KL_IO, .is_temporary = true }, "the request was cut short" },
    { "RequestTimeout", { KL_TIMEOUT, .is_temporary = true }, "the request arrived too slowly" },
};

static struct kl_s3_verdict verdict_of(long http_status)
{
    if (http_status == 501) {
        return (struct kl_s3_verdict){ KL_UNSUPPORTED };
    }
    if (http_status >= 500 || http_status == 408 || http_status == 409 || http_status == 429 ||
        http_status / 100 == 2) {
        return (struct kl_s3_verdict){ KL_IO, .is_temporary = true };
    }
    if (http_status == 401 || http_status == 403) {
        return (struct kl_s3_verdict){ KL_DENIED, .refuses_credentials = true };
    }
    /* A 404 without S3's code comes from a proxy, and says nothing about the object. */
    if (http_status == 404) {
        return (struct kl_s3_verdict){ KL_IO, .is_temporary = true };
    }
    return (struct kl_s3_verdict){ http_status == 416 ? KL_CORRUPT : KL_INVALID };
}

struct kl_s3_verdict kl_s3_judge(const struct kl_s3_reply *reply,
                                 const struct kl_s3_settings *settings, struct kl_error *error)
{
    const struct kl_xml *xml =
        reply->xml && strcmp(reply->xml->name, "Error") == 0 ? reply->xml : NULL;
    if (reply->http_status / 100 == 2 && !xml) {
        return (struct kl_s3_verdict){ KL_OK };
    }
    const char *code = kl_xml_text(xml, "Code");
    for (size_t i = 0; i < KL_COUNT_OF(known_errors); i++) {
        if (strcmp(code, known_errors[i].code) == 0) {
            kl_fail(error, KL_OK, "%s (%s)", known_errors[i].cause, code);
            return known_errors[i].verdict;
        }
    }
    const struct kl_s3_verdict verdict = verdict_of(reply->http_status);
    const char *region = *reply->bucket_region ? reply->bucket_region : kl_xml_text(xml, "Region");
    if (verdict.status == KL_INVALID && *region && strcmp(region, settings->aws.region) != 0) {
        kl_fail(error, KL_OK, "the bucket is in the region %s, not %s; set AWS_REGION", region,
                settings->aws.region);
    } else if (xml) {
        kl_fail(error, KL_OK, "the store answered %ld, %s: %s", reply->http_status, code,
                kl_xml_text(xml, "Message"));
    } else {
        kl_fail(error, KL_OK, "the store answered with HTTP status %ld", reply->http_status);
    }
    return verdict;
}

/* Parses "bytes FIRST-LAST/TOTAL". */
static bool parse_content_range(const char *header, int64_t *first, int64_t *last, int64_t *total)
{
    struct kl_str rest = kl_str_from(header);
    struct kl_str piece;
    return kl_str_split(&rest, ' ', &piece) && kl_str_is(piece, "bytes") &&
           kl_str_split(&rest, '-', &piece) && kl_str_to_i64(piece, first) &&
           kl_str_split(&rest, '/', &piece) && kl_str_to_i64(piece, last) &&
           kl_str_to_i64(rest, total) && *total >= 0;
}

enum kl_status kl_s3_check_range(const struct kl_s3_reply *reply, size_t received_bytes,
                                 const struct kl_object_range *range, struct kl_error *error)
{
    if (range->is_whole_object && reply->http_status == 200 && *reply->etag) {
        return KL_OK;
    }
    int64_t first;
    int64_t last;
    int64_t total;
    if (reply->http_status != 206 ||
        !parse_content_range(reply->content_range, &first, &last, &total)) {
        return kl_fail(error, KL_IO, "the store answered a request for a range with no range");
    }
    const int64_t end = range->is_whole_object ? total : range->position + (int64_t)range->size;
    if (total < end) {
        return kl_fail(error, KL_CORRUPT,
                       "the object has %" PRId64 " bytes, and ends before position %" PRId64, total,
                       end);
    }
    if (first != range->position || last != end - 1 || (int64_t)received_bytes != end - first) {
        return kl_fail(error, KL_IO,
                       "the store sent %zu bytes from position %" PRId64 ", instead of %" PRId64
                       " from %" PRId64,
                       received_bytes, first, end - range->position, range->position);
    }
    return KL_OK;
}

enum kl_status kl_s3_expect(const struct kl_xml *xml, const char *root, struct kl_error *error)
{
    return xml && strcmp(xml->name, root) == 0
               ? KL_OK
               : kl_fail(error, KL_IO, "the store's reply is not a whole %s", root);
}

static enum kl_status read_page(const struct kl_xml *xml, struct kl_object_op *op,
                                struct kl_error *error)
{
    for (const struct kl_xml *entry = xml->first_child; entry; entry = entry->next) {
        if (strcmp(entry->name, "Contents") != 0) {
            continue;
        }
        const struct kl_str key = kl_str_from(kl_xml_text(entry, "Key"));
        int64_t size;
        if (!kl_str_starts_with(key, kl_str_from(op->key)) ||
            !kl_str_to_i64(kl_str_from(kl_xml_text(entry, "Size")), &size) || size < 0) {
            return kl_fail(error, KL_IO, "the listing has a wrong key or size");
        }
        KL_VEC_PUSH(&op->objects,
                    (struct kl_object_info){ kl_arena_str(&op->arena, key).data, size });
    }
    if (strcmp(kl_xml_text(xml, "IsTruncated"), "true") != 0) {
        return KL_OK;
    }
    const char *token = kl_xml_text(xml, "NextContinuationToken");
    if (!*token || (op->page_token && strcmp(token, op->page_token) == 0)) {
        return kl_fail(error, KL_IO, "the listing is truncated, and has no new continuation token");
    }
    op->next_page_token = kl_arena_str(&op->arena, kl_str_from(token)).data;
    return KL_OK;
}

enum kl_status kl_s3_read_listing(const struct kl_xml *xml, struct kl_object_op *op,
                                  struct kl_error *error)
{
    enum kl_status status = kl_s3_expect(xml, "ListBucketResult", error);
    if (status == KL_OK) {
        status = read_page(xml, op, error);
    }
    if (status != KL_OK) {
        kl_object_op_fini(op);
    }
    return status;
}
