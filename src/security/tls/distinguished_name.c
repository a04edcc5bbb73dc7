/* Formats an X.509 name in RFC 2253 form, with Java's keywords and escaping. */
#include "tls/distinguished_name.h"

#include "klamm/base/buf.h"

/* The RFC 2253 keyword for an attribute, or NULL. An attribute without a keyword is written as its
 * OID and its DER encoding in hexadecimal. */
static const char *keyword_of(int nid)
{
    static const struct {
        int nid;
        const char *keyword;
    } keywords[] = {
        { NID_commonName, "CN" },
        { NID_localityName, "L" },
        { NID_stateOrProvinceName, "ST" },
        { NID_organizationName, "O" },
        { NID_organizationalUnitName, "OU" },
        { NID_countryName, "C" },
        { NID_streetAddress, "STREET" },
        { NID_domainComponent, "DC" },
        { NID_userId, "UID" },
    };
    for (size_t i = 0; i < KL_COUNT_OF(keywords); i++) {
        if (keywords[i].nid == nid) {
            return keywords[i].keyword;
        }
    }
    return NULL;
}

static bool is_blank(unsigned char c)
{
    return c == ' ' || c == '\r';
}

static void append_text(struct kl_buf *out, const unsigned char *text, int size)
{
    int first = 0;
    int end = size;
    while (first < size && is_blank(text[first])) {
        first++;
    }
    while (end > first && is_blank(text[end - 1])) {
        end--;
    }
    for (int i = 0; i < size; i++) {
        if (text[i] == '\0') {
            kl_buf_printf(out, "\\00");
        } else {
            const bool is_special = i < first || i >= end || strchr(",=+<>#;\"\\", text[i]);
            kl_buf_printf(out, "%s%c", is_special ? "\\" : "", text[i]);
        }
    }
}

static void append_encoding(struct kl_buf *out, ASN1_STRING *value)
{
    const ASN1_TYPE typed = { .type = ASN1_STRING_type(value), .value.asn1_string = value };
    unsigned char *der = NULL;
    const int size = i2d_ASN1_TYPE(&typed, &der);
    kl_buf_printf(out, "#");
    for (int i = 0; i < size; i++) {
        kl_buf_printf(out, "%02x", der[i]);
    }
    OPENSSL_free(der);
}

static void append_attribute(struct kl_buf *out, const X509_NAME_ENTRY *entry)
{
    const ASN1_OBJECT *type = X509_NAME_ENTRY_get_object(entry);
    const char *keyword = keyword_of(OBJ_obj2nid(type));
    char id[128] = "";
    OBJ_obj2txt(id, sizeof(id), type, 1);
    kl_buf_printf(out, "%s=", keyword ? keyword : id);

    unsigned char *text = NULL;
    const int size = keyword ? ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(entry)) : -1;
    if (size >= 0) {
        append_text(out, text, size);
    } else {
        append_encoding(out, X509_NAME_ENTRY_get_data(entry));
    }
    OPENSSL_free(text);
}

static int set_of(const X509_NAME *name, int index)
{
    return X509_NAME_ENTRY_set(X509_NAME_get_entry(name, index));
}

char *kl_subject_format(const X509_NAME *name)
{
    struct kl_buf out = { 0 };
    kl_buf_printf(&out, "%s", "");
    /* The relative distinguished names are written in reverse order, and the attributes within each
     * in their stored order. */
    for (int end = X509_NAME_entry_count(name); end > 0;) {
        int first = end - 1;
        while (first > 0 && set_of(name, first - 1) == set_of(name, first)) {
            first--;
        }
        for (int i = first; i < end; i++) {
            append_attribute(&out, X509_NAME_get_entry(name, i));
            kl_buf_printf(&out, "%s", i + 1 < end ? "+" : first > 0 ? "," : "");
        }
        end = first;
    }
    return (char *)out.data;
}
