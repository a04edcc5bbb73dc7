/* Fuzzes the parsers of the replies of S3 and of the credential services. The first piece is a
 * body, and the second a Content-Range header. */
#include "aws/temporary_credentials.h"
#include "fuzz.h"
#include "s3/reply.h"

#define PREFIX "a/"

static bool read_as_listing(const struct kl_xml *xml)
{
    struct kl_object_op op = { .key = PREFIX, .page_token = "first" };
    const bool is_read = fuzz_is_ok(kl_s3_read_listing(xml, &op, &op.error), &op.error);
    KL_ASSERT(is_read || (op.objects.count == 0 && !op.next_page_token));
    KL_ASSERT(!op.next_page_token || strcmp(op.next_page_token, op.page_token) != 0);
    KL_EACH(object, op.objects) {
        KL_ASSERT(object->size >= 0 &&
                  kl_str_starts_with(kl_str_from(object->key), KL_STR(PREFIX)));
    }
    kl_object_op_fini(&op);
    return is_read;
}

static bool read_as_credentials(const struct fuzz_input *input, bool is_json)
{
    struct kl_aws_credentials credentials;
    struct kl_error error = { 0 };
    const enum kl_status status = (is_json ? kl_aws_parse_json_reply : kl_aws_parse_sts_reply)(
        input->items[0], input->arena, &credentials, &error);
    KL_ASSERT(status != KL_OK || (*credentials.access_key_id && *credentials.secret_access_key));
    return fuzz_is_ok(status, &error);
}

static bool run(const struct fuzz_input *input)
{
    struct kl_s3_reply reply = {
        .http_status = 206,
        .etag = "",
        .content_range = fuzz_text(input, 1),
        .bucket_region = "",
    };
    struct kl_error error = { 0 };
    const bool is_xml =
        fuzz_is_ok(kl_xml_parse(input->items[0], input->arena, &reply.xml, &error), &error);
    KL_ASSERT(is_xml == (reply.xml != NULL));

    error = (struct kl_error){ 0 };
    const struct kl_s3_settings settings = { .aws.region = "us-east-1" };
    const bool is_error = !fuzz_is_ok(kl_s3_judge(&reply, &settings, &error).status, &error);
    KL_ASSERT(is_error == (is_xml && strcmp(reply.xml->name, "Error") == 0));

    /* Whatever the header says, fewer bytes than the range has are never accepted. */
    const struct kl_object_range range = { .position = 10, .size = 20 };
    const struct kl_object_range whole = { .size = 20, .is_whole_object = true };
    KL_ASSERT(kl_s3_check_range(&reply, 19, &range, NULL) != KL_OK);
    const bool is_range = kl_s3_check_range(&reply, 20, &range, NULL) == KL_OK;
    KL_ASSERT(!is_range || kl_s3_check_range(&reply, 20, &whole, NULL) != KL_OK);

    const bool is_listing = read_as_listing(reply.xml);
    const bool is_json = read_as_credentials(input, true);
    return read_as_credentials(input, false) || is_json || is_listing || is_error || is_range;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    (void)arena;
    fuzz_seed_text("<?xml version=\"1.0\"?><ListBucketResult><IsTruncated>true</IsTruncated>"
                   "<NextContinuationToken>second</NextContinuationToken><Contents><Key>a/&amp;"
                   "</Key><Size>3</Size></Contents></ListBucketResult>");
    fuzz_seed_text("<Error><Code>NoSuchKey</Code><Message>m</Message><Region>r</Region></Error>");
    fuzz_seed_text("<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>i</AccessKeyId>"
                   "<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>"
                   "2030-01-02T03:04:05Z</Expiration></Credentials></AssumeRoleResult>"
                   "</AssumeRoleResponse>");
    fuzz_seed_text("{\"AccessKeyId\":\"i\",\"SecretAccessKey\":\"s\",\"Token\":\"t\","
                   "\"Expiration\":\"2030-01-02T03:04:05.678Z\"}");
    kl_buf_printf(fuzz_seed_piece(), "data");
    fuzz_seed_text("bytes 10-29/100");
}

const struct fuzz_target fuzz_objectstore = { "objectstore", seed, run };
