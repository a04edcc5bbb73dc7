/* Sets up libcurl, and its handles. */
#include "http/handle.h"

#include <pthread.h>
#include <stdlib.h>

#include "klamm/base/assert.h"

const char *kl_nonempty_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static void init_libcurl(void)
{
    const CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    KL_ASSERT(code == CURLE_OK);
}

void kl_http_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_libcurl);
}

CURL *kl_http_handle_new(const char *url)
{
    CURL *curl = curl_easy_init();
    KL_ASSERT(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "klamm");
    /* HTTP/2 would put all requests on one connection, whose bandwidth S3 services limit. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);

    const char *roots = kl_nonempty_variable("AWS_CA_BUNDLE");
    roots = roots ? roots : kl_nonempty_variable("SSL_CERT_FILE");
    if (roots) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, roots);
    }
    /* Only without a directory of roots does libcurl parse them once for all connections. */
    curl_easy_setopt(curl, CURLOPT_CAPATH, kl_nonempty_variable("SSL_CERT_DIR"));
    return curl;
}

void kl_http_escape(struct kl_buf *out, struct kl_str text)
{
    /* To libcurl, a size of 0 means that the text is terminated. */
    char *escaped = curl_easy_escape(NULL, text.size > 0 ? text.data : "", (int)text.size);
    KL_ASSERT(escaped);
    kl_buf_printf(out, "%s", escaped);
    curl_free(escaped);
}

void kl_http_escape_path(struct kl_buf *out, struct kl_str path)
{
    for (struct kl_str name; kl_str_split(&path, '/', &name);) {
        kl_http_escape(out, name);
        kl_buf_printf(out, "%s", path.data ? "/" : "");
    }
}

void kl_http_add_header(struct curl_slist **headers, const char *format, ...)
{
    struct kl_buf line = { 0 };
    va_list arguments;
    va_start(arguments, format);
    kl_buf_vprintf(&line, format, arguments);
    va_end(arguments);
    *headers = curl_slist_append(*headers, (const char *)line.data);
    KL_ASSERT(*headers);
    kl_buf_fini(&line);
}
