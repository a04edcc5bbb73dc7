/* Parses PKCS12 stores. OpenSSL's PKCS12_parse is not used because it takes a single password,
 * whereas Java has one password for the store and another for the key. */
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>
#include <openssl/x509v3.h>

#include "klamm/base/crypto.h"
#include "klamm/base/vec.h"
#include "tls/keystore.h"

/* The attribute with which keytool marks a trusted certificate entry. */
#define TRUSTED_KEY_USAGE_OID "2.16.840.1.113894.746875.1.1"

typedef KL_VEC(PKCS12_SAFEBAG *) bag_list;

/* Java before 8u301 and OpenSSL before 3 encrypt certificates with RC2, which needs OpenSSL's
 * legacy provider. The provider is loaded into a separate library context, so that TLS cannot use
 * its algorithms. */
static STACK_OF(PKCS12_SAFEBAG) *decrypt_bags(PKCS7 *safe, const char *password)
{
    STACK_OF(PKCS12_SAFEBAG) *bags = PKCS12_unpack_p7encdata(safe, password, -1);
    if (bags || !safe->d.encrypted || !safe->d.encrypted->enc_data->enc_data) {
        return bags;
    }
    OSSL_LIB_CTX *library = OSSL_LIB_CTX_new();
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_load(library, "legacy");
    OSSL_PROVIDER *standard = OSSL_PROVIDER_load(library, "default");
    const PKCS7_ENC_CONTENT *content = safe->d.encrypted->enc_data;
    unsigned char *der = NULL;
    int size = 0;
    if (PKCS12_pbe_crypt_ex(content->algorithm, password, -1, content->enc_data->data,
                            content->enc_data->length, &der, &size, 0, library, NULL)) {
        const unsigned char *at = der;
        bags = (STACK_OF(PKCS12_SAFEBAG) *)ASN1_item_d2i(NULL, &at, size,
                                                         ASN1_ITEM_rptr(PKCS12_SAFEBAGS));
    }
    OPENSSL_free(der);
    OSSL_PROVIDER_unload(standard);
    OSSL_PROVIDER_unload(legacy);
    OSSL_LIB_CTX_free(library);
    return bags;
}

static bool is_key(const PKCS12_SAFEBAG *bag)
{
    const int kind = PKCS12_SAFEBAG_get_nid(bag);
    return kind == NID_keyBag || kind == NID_pkcs8ShroudedKeyBag;
}

static bool is_marked_trusted(const PKCS12_SAFEBAG *bag)
{
    ASN1_OBJECT *usage = OBJ_txt2obj(TRUSTED_KEY_USAGE_OID, 1);
    const bool is_marked = X509at_get_attr_by_OBJ(PKCS12_SAFEBAG_get0_attrs(bag), usage, -1) >= 0;
    ASN1_OBJECT_free(usage);
    return is_marked;
}

/* Whether certificate is the key's own. A key and its certificate share a localKeyID. A key without
 * that attribute belongs to the first certificate. */
static bool belongs_to(const PKCS12_SAFEBAG *key, const PKCS12_SAFEBAG *certificate, bool is_first)
{
    const ASN1_TYPE *key_id = PKCS12_SAFEBAG_get0_attr(key, NID_localKeyID);
    const ASN1_TYPE *own_id = PKCS12_SAFEBAG_get0_attr(certificate, NID_localKeyID);
    return key_id ? own_id && ASN1_TYPE_cmp(key_id, own_id) == 0 : is_first;
}

/* Drops the certificates that are present only as issuers in a key's chain. As in Java, the trust
 * anchors are the trusted certificate entries and each key's own certificate. A file with neither
 * keys nor trusted entries, as written by `openssl pkcs12 -nokeys`, is trusted in full. */
static void keep_trust_anchors(bag_list bags, struct kl_keystore *store)
{
    KL_VEC(PKCS12_SAFEBAG *) keys = { 0 };
    bool has_entries = false;
    KL_EACH(bag, bags) {
        if (is_key(*bag)) {
            KL_VEC_PUSH(&keys, *bag);
        }
        has_entries = has_entries || is_key(*bag) || is_marked_trusted(*bag);
    }
    STACK_OF(X509) *all = store->trusted;
    store->trusted = NULL;
    int index = 0;
    KL_EACH(bag, bags) {
        if (PKCS12_SAFEBAG_get_nid(*bag) != NID_certBag) {
            continue;
        }
        bool is_anchor = !has_entries || is_marked_trusted(*bag);
        KL_EACH(key, keys) {
            is_anchor = is_anchor || belongs_to(*key, *bag, index == 0);
        }
        X509 *certificate = sk_X509_value(all, index++);
        if (is_anchor) {
            kl_certificates_add(&store->trusted, certificate);
        } else {
            X509_free(certificate);
        }
    }
    sk_X509_free(all);
    KL_VEC_FINI(&keys);
}

static enum kl_status read_bag(const PKCS12_SAFEBAG *bag,
                               const struct kl_keystore_passwords *passwords,
                               struct kl_keystore *store, struct kl_error *error)
{
    const int kind = PKCS12_SAFEBAG_get_nid(bag);
    if (kind == NID_certBag) {
        X509 *certificate = PKCS12_SAFEBAG_get1_cert(bag);
        if (!certificate) {
            return kl_fail_openssl(error, KL_CORRUPT, "a certificate is damaged");
        }
        kl_certificates_add(&store->trusted, certificate);
    } else if (kind == NID_keyBag && passwords->wants_key && !store->key) {
        store->key = EVP_PKCS82PKEY(PKCS12_SAFEBAG_get0_p8inf(bag));
    } else if (kind == NID_pkcs8ShroudedKeyBag && passwords->wants_key && !store->key) {
        PKCS8_PRIV_KEY_INFO *info = PKCS12_decrypt_skey(bag, passwords->key, -1);
        store->key = info ? EVP_PKCS82PKEY(info) : NULL;
        PKCS8_PRIV_KEY_INFO_free(info);
        if (!store->key) {
            return kl_fail_openssl(error, KL_DENIED,
                                   "the key's password is wrong (ssl.key.password)");
        }
    }
    return KL_OK;
}

static enum kl_status unpack_safe(PKCS7 *safe, const char *password, bag_list *all,
                                  struct kl_error *error)
{
    STACK_OF(PKCS12_SAFEBAG) *bags =
        PKCS7_type_is_encrypted(safe) ? decrypt_bags(safe, password) : PKCS12_unpack_p7data(safe);
    if (!bags) {
        return kl_fail_openssl(error, KL_DENIED, "the password is missing or wrong");
    }
    for (int i = 0; i < sk_PKCS12_SAFEBAG_num(bags); i++) {
        KL_VEC_PUSH(all, sk_PKCS12_SAFEBAG_value(bags, i));
    }
    sk_PKCS12_SAFEBAG_free(bags);
    return KL_OK;
}

/* Builds the chain by following issuers from the key's certificate, because a PKCS12 file's
 * certificates are unordered. */
static void build_chain(struct kl_keystore *store)
{
    X509 *last = NULL;
    for (int i = 0; i < sk_X509_num(store->trusted); i++) {
        X509 *candidate = sk_X509_value(store->trusted, i);
        const bool is_next = last ? X509_check_issued(candidate, last) == X509_V_OK
                                  : X509_check_private_key(candidate, store->key);
        if (is_next) {
            last = sk_X509_delete(store->trusted, i);
            kl_certificates_add(&store->chain, last);
            if (X509_self_signed(last, 0) == 1) {
                return;
            }
            i = -1;
        }
    }
}

enum kl_status kl_pkcs12_parse(struct kl_bytes file, const struct kl_keystore_passwords *passwords,
                               struct kl_keystore *store, struct kl_error *error)
{
    PKCS12 *archive = d2i_PKCS12(NULL, &file.data, (long)file.size);
    STACK_OF(PKCS7) *safes = archive ? PKCS12_unpack_authsafes(archive) : NULL;
    enum kl_status status = KL_OK;
    if (!safes) {
        status = kl_fail(error, KL_CORRUPT,
                         "the file is neither JKS nor PKCS12; for PEM, set the "
                         "store's type to PEM");
    } else if (passwords->store && PKCS12_mac_present(archive) &&
               !PKCS12_verify_mac(archive, passwords->store, -1)) {
        status = kl_fail(error, KL_DENIED, "the password is wrong, or the file is damaged");
    }
    bag_list bags = { 0 };
    for (int i = 0; status == KL_OK && i < sk_PKCS7_num(safes); i++) {
        status = unpack_safe(sk_PKCS7_value(safes, i), passwords->store, &bags, error);
    }
    for (size_t i = 0; status == KL_OK && i < bags.count; i++) {
        status = read_bag(bags.items[i], passwords, store, error);
    }
    if (store->key) {
        build_chain(store);
    } else if (status == KL_OK && !passwords->wants_key) {
        keep_trust_anchors(bags, store);
    }
    KL_EACH(bag, bags) {
        PKCS12_SAFEBAG_free(*bag);
    }
    KL_VEC_FINI(&bags);
    sk_PKCS7_pop_free(safes, PKCS7_free);
    PKCS12_free(archive);
    ERR_clear_error();
    return status;
}
