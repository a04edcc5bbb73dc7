/* Calls the services that issue temporary credentials, and parses their replies. */
#include "aws/temporary_credentials.h"

#include <arpa/inet.h>
#include <jansson.h>
#include <time.h>

#include "http/handle.h"
#include "http/xml.h"
#include "klamm/config/properties.h"

#define CONTAINER_AGENT "http://169.254.170.2"
#define INSTANCE_METADATA "http://169.254.169.254"

#define MAX_REPLY_BYTES (64 * KL_KIB)
#define TIMEOUT_MS 5000L
/* Short, because outside AWS nothing answers at the instance metadata address. */
#define LOCAL_CONNECT_TIMEOUT_MS 1000L

struct exchange {
    const char *service; /* For messages. */
    CURL *curl;
    struct curl_slist *headers;
    long http_status;
    struct kl_str reply;
};

static size_t on_body(const char *data, size_t one, size_t size, void *arg)
{
    (void)one;
    struct kl_buf *body = arg;
    if (body->size + size > MAX_REPLY_BYTES) {
        return 0;
    }
    kl_buf_append(body, data, size);
    return size;
}

/* For a service on this host or its link, which a proxy could not reach. */
static struct exchange local_exchange(const char *service, const char *url)
{
    CURL *curl = kl_http_handle_new(url);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, LOCAL_CONNECT_TIMEOUT_MS);
    return (struct exchange){ .service = service, .curl = curl };
}

/* Frees the exchange's handle and headers. */
static enum kl_status perform(struct exchange *exchange, struct kl_arena *arena,
                              struct kl_error *error)
{
    struct kl_buf body = { 0 };
    curl_easy_setopt(exchange->curl, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
    curl_easy_setopt(exchange->curl, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(exchange->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(exchange->curl, CURLOPT_WRITEDATA, &body);
    const CURLcode code = curl_easy_perform(exchange->curl);
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &exchange->http_status);
    curl_easy_cleanup(exchange->curl);
    curl_slist_free_all(exchange->headers);
    exchange->reply = kl_arena_str(arena, kl_str_trim(kl_buf_str(&body)));
    kl_buf_fini(&body);

    const long http_status = exchange->http_status;
    if (code != CURLE_OK) {
        return kl_fail(error, KL_IO, "cannot reach %s: %s", exchange->service,
                       curl_easy_strerror(code));
    }
    if (http_status == 200) {
        return KL_OK;
    }
    const struct kl_xml *root = NULL;
    const char *cause = kl_xml_parse(kl_str_bytes(exchange->reply), arena, &root, NULL) == KL_OK
                            ? kl_xml_text(kl_xml_child(root, "Error"), "Code")
                            : "";
    const bool is_temporary = http_status >= 500 || http_status == 429 ||
                              strcmp(cause, "Throttling") == 0 ||
                              strcmp(cause, "IDPCommunicationError") == 0;
    return kl_fail(error, is_temporary ? KL_IO : KL_DENIED, "%s answered with HTTP status %ld%s%s",
                   exchange->service, http_status, *cause ? ", " : "", cause);
}

static enum kl_status read_fields(const char *(*field)(const void *reply, const char *name),
                                  const void *reply, const char *token_name, struct kl_arena *arena,
                                  struct kl_aws_credentials *credentials, struct kl_error *error)
{
    const char *id = field(reply, "AccessKeyId");
    const char *secret = field(reply, "SecretAccessKey");
    const char *token = field(reply, token_name);
    const char *expiration = field(reply, "Expiration");
    struct tm expires = { 0 };
    if (!*id || !*secret || (*expiration && !strptime(expiration, "%Y-%m-%dT%H:%M:%S", &expires))) {
        return kl_fail(error, KL_IO, "the reply holds no valid credentials");
    }
    *credentials = (struct kl_aws_credentials){
        .access_key_id = kl_arena_str(arena, kl_str_from(id)).data,
        .secret_access_key = kl_arena_str(arena, kl_str_from(secret)).data,
        .session_token = *token ? kl_arena_str(arena, kl_str_from(token)).data : NULL,
        .expires_ms = *expiration ? (int64_t)timegm(&expires) * 1000 : 0,
    };
    return KL_OK;
}

static const char *xml_field(const void *element, const char *name)
{
    return kl_xml_text(element, name);
}

static const char *json_field(const void *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

enum kl_status kl_aws_parse_sts_reply(struct kl_bytes reply, struct kl_arena *arena,
                                      struct kl_aws_credentials *credentials,
                                      struct kl_error *error)
{
    const struct kl_xml *root = NULL;
    const enum kl_status status = kl_xml_parse(reply, arena, &root, error);
    if (status != KL_OK) {
        return status;
    }
    const struct kl_xml *result = kl_xml_child(root, "AssumeRoleWithWebIdentityResult");
    result = result ? result : kl_xml_child(root, "AssumeRoleResult");
    return read_fields(xml_field, kl_xml_child(result, "Credentials"), "SessionToken", arena,
                       credentials, error);
}

enum kl_status kl_aws_parse_json_reply(struct kl_bytes reply, struct kl_arena *arena,
                                       struct kl_aws_credentials *credentials,
                                       struct kl_error *error)
{
    json_t *object = json_loadb((const char *)reply.data, reply.size, 0, NULL);
    const enum kl_status status =
        read_fields(json_field, object, "Token", arena, credentials, error);
    json_decref(object);
    return status;
}

static enum kl_status read_token(const char *path, struct kl_arena *arena, struct kl_str *token,
                                 struct kl_error *error)
{
    return kl_properties_read_value(path, arena, token, error) == KL_OK ? KL_OK : KL_DENIED;
}

static void add_form_field(struct kl_buf *form, const char *name, const char *value)
{
    if (value) {
        kl_buf_printf(form, "&%s=", name);
        kl_http_escape(form, kl_str_from(value));
    }
}

enum kl_status kl_aws_assume_role(const struct kl_aws_role *role, const char *region,
                                  struct kl_arena *arena, struct kl_aws_credentials *credentials,
                                  struct kl_error *error)
{
    struct kl_str token = KL_STR_NULL;
    if (role->token_file && read_token(role->token_file, arena, &token, error) != KL_OK) {
        return KL_DENIED;
    }
    struct kl_buf form = { 0 };
    kl_buf_printf(&form, "Action=AssumeRole%s&Version=2011-06-15",
                  token.data ? "WithWebIdentity" : "");
    add_form_field(&form, "RoleArn", role->arn);
    add_form_field(&form, "RoleSessionName", role->session_name ? role->session_name : "klamm");
    add_form_field(&form, "ExternalId", role->external_id);
    add_form_field(&form, "WebIdentityToken", token.data);

    const char *url = kl_nonempty_variable("AWS_ENDPOINT_URL_STS");
    url = url ? url : kl_nonempty_variable("AWS_ENDPOINT_URL");
    url = url ? url : kl_aws_default_endpoint("sts", region, arena);
    struct exchange exchange = { .service = "STS", .curl = kl_http_handle_new(url) };
    curl_easy_setopt(exchange.curl, CURLOPT_POSTFIELDS, form.data);
    if (!token.data) {
        kl_aws_sign(exchange.curl, &exchange.headers, &role->caller, region, "sts");
    }
    const enum kl_status status = perform(&exchange, arena, error);
    kl_buf_fini(&form);
    return status != KL_OK
               ? status
               : kl_aws_parse_sts_reply(kl_str_bytes(exchange.reply), arena, credentials, error);
}

static enum kl_status fetch_json(struct exchange *exchange, struct kl_arena *arena,
                                 struct kl_aws_credentials *credentials, struct kl_error *error)
{
    const enum kl_status status = perform(exchange, arena, error);
    return status != KL_OK
               ? status
               : kl_aws_parse_json_reply(kl_str_bytes(exchange->reply), arena, credentials, error);
}

/* A token ends at its first line break, so that it cannot add a header. */
static void add_token_header(struct exchange *exchange, const char *name, const char *token)
{
    kl_http_add_header(&exchange->headers, "%s: %.*s", name, (int)strcspn(token, "\r\n"), token);
}

/* Loopback, and the addresses of the agents of ECS and EKS. */
static bool is_local_host(const char *host)
{
    static const char *const hosts[] = { "localhost", "[::1]", "169.254.170.2", "169.254.170.23",
                                         "[fd00:ec2::23]" };
    for (size_t i = 0; i < KL_COUNT_OF(hosts); i++) {
        if (strcasecmp(host, hosts[i]) == 0) {
            return true;
        }
    }
    struct in_addr address;
    return inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* As in AWS's SDKs, the token and the credentials may cross a network only over TLS. */
static bool is_safe_endpoint(const char *text)
{
    CURLU *url = curl_url();
    char *host = NULL;
    const bool is_safe =
        curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
        (strncasecmp(text, "https://", strlen("https://")) == 0 || is_local_host(host));
    curl_free(host);
    curl_url_cleanup(url);
    return is_safe;
}

enum kl_status kl_aws_container_credentials(struct kl_arena *arena,
                                            struct kl_aws_credentials *credentials,
                                            struct kl_error *error)
{
    const char *path = kl_nonempty_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *url = path ? kl_arena_format(arena, CONTAINER_AGENT "%s", path).data
                           : kl_nonempty_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (!url) {
        return KL_NOT_FOUND;
    }
    if (!is_safe_endpoint(url)) {
        return kl_fail(error, KL_DENIED,
                       "AWS_CONTAINER_CREDENTIALS_%s_URI: the endpoint must use https, or be on "
                       "loopback or at the address of the ECS or EKS agent",
                       path ? "RELATIVE" : "FULL");
    }
    const char *token_file = kl_nonempty_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    struct kl_str token = kl_str_from(kl_nonempty_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
    if (token_file && read_token(token_file, arena, &token, error) != KL_OK) {
        return KL_DENIED;
    }
    struct exchange exchange = local_exchange("the container's credential endpoint", url);
    if (token.data) {
        add_token_header(&exchange, "Authorization", token.data);
    }
    return fetch_json(&exchange, arena, credentials, error);
}

static struct exchange instance_exchange(const char *path, const char *name, struct kl_arena *arena)
{
    const char *given = kl_nonempty_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    struct kl_str base = kl_str_from(given ? given : INSTANCE_METADATA);
    base.size -= kl_str_ends_with(base, KL_STR("/"));
    return local_exchange(
        "the instance metadata service, the last place to look for credentials",
        kl_arena_format(arena, "%.*s/latest/%s%s", KL_STR_ARG(base), path, name).data);
}

/* Uses IMDSv2: it gets a session token, then the role's name, and then the role's credentials. */
enum kl_status kl_aws_instance_credentials(struct kl_arena *arena,
                                           struct kl_aws_credentials *credentials,
                                           struct kl_error *error)
{
    static const char roles_path[] = "meta-data/iam/security-credentials/";
    static const char token_header[] = "X-aws-ec2-metadata-token";
    if (kl_str_is_nocase(kl_str_from(getenv("AWS_EC2_METADATA_DISABLED")), "true")) {
        return KL_NOT_FOUND;
    }
    struct exchange session = instance_exchange("api/token", "", arena);
    curl_easy_setopt(session.curl, CURLOPT_CUSTOMREQUEST, "PUT");
    curl_easy_setopt(session.curl, CURLOPT_POSTFIELDS, "");
    kl_http_add_header(&session.headers, "%s-ttl-seconds: 60", token_header);
    enum kl_status status = perform(&session, arena, error);
    if (status != KL_OK) {
        return status;
    }

    struct exchange role = instance_exchange(roles_path, "", arena);
    add_token_header(&role, token_header, session.reply.data);
    status = perform(&role, arena, error);
    if (status != KL_OK) {
        return role.http_status == 404 ? KL_NOT_FOUND : status;
    }

    struct exchange keys = instance_exchange(roles_path, role.reply.data, arena);
    add_token_header(&keys, token_header, session.reply.data);
    return fetch_json(&keys, arena, credentials, error);
}
