/* Reads -D options from the variables that would reach Kafka's JVM, and refuses security options
 * that Klamm cannot honour. */
#include "klamm/config/system_properties.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <unistd.h>

#include "klamm/base/buf.h"
#include "klamm/base/vec.h"

/* The variables that hold JVM options, in the order in which the JVM reads them, so a later
 * option wins. The JVM understands quotes in its own variables, while Kafka's scripts split
 * theirs only at white space. */
static const struct {
    const char *name;
    bool has_quotes;
} variables[] = {
    { "JAVA_TOOL_OPTIONS", true },
    { "JDK_JAVA_OPTIONS", true },
    { "KAFKA_HEAP_OPTS" },
    { "KAFKA_JVM_PERFORMANCE_OPTS" },
    { "KAFKA_GC_LOG_OPTS" },
    { "KAFKA_JMX_OPTS" },
    { "KAFKA_LOG4J_OPTS" },
    { "KAFKA_OPTS" },
    { "EXTRA_ARGS" },
    { "_JAVA_OPTIONS", true },
};

/* Options that affect security. The first row whose prefix matches an option applies, and an
 * option that matches no row is ignored. */
static const struct {
    const char *prefix;
    const char *advice; /* What to do instead. NULL if it is safe to ignore the option. */
} security_options[] = {
    { "-Djdk.tls.ephemeralDHKeySize=" },
    { "-Djdk.tls.rejectClientInitiatedRenegotiation=" },
    { "-Djdk.tls.acknowledgeCloseNotify=" },
    { "-Djdk.tls.maxHandshakeMessageSize=" },
    { "-Djdk.tls.server.enableSessionTicketExtension=" },
    { "-Djdk.tls.client.enableSessionTicketExtension=" },
    { "-Djdk.tls.", "use ssl.enabled.protocols and ssl.cipher.suites" },
    { "-Dhttps.protocols=", "Klamm speaks TLS 1.2 and 1.3" },
    { "-Dhttps.cipherSuites=", "Klamm uses OpenSSL's defaults" },
    { "-Djdk.certpath.", "OpenSSL checks the certificates" },
    { "-Dcom.sun.net.ssl.checkRevocation=false" },
    { "-Dcom.sun.net.ssl.checkRevocation=", "name the lists in klamm.ssl.crl.location" },
    { "-Dcom.sun.security.enableCRLDP=false" },
    { "-Dcom.sun.security.enableCRLDP=", "name the lists in klamm.ssl.crl.location" },
    { "-Djava.security.properties=", "use ssl.enabled.protocols and ssl.cipher.suites" },
    { "-Djava.security.krb5.realm=", "name a file in java.security.krb5.conf" },
    { "-Djava.security.krb5.kdc=", "name a file in java.security.krb5.conf" },
    { "-XX:VMOptionsFile=", "put the file's options in the variable" },
    { "@", "put the file's options in the variable" },
};

struct option {
    const char *variable;
    struct kl_str text;
};

typedef KL_VEC(struct option) option_list;

/* Takes the next word from *rest, which does not start with white space. */
static struct kl_str take_word(const char **rest, bool has_quotes, struct kl_arena *arena)
{
    struct kl_buf word = { 0 };
    for (char quote = '\0'; **rest && (quote || !isspace((unsigned char)**rest)); (*rest)++) {
        if (**rest == quote) {
            quote = '\0';
        } else if (!quote && has_quotes && (**rest == '"' || **rest == '\'')) {
            quote = **rest;
        } else {
            kl_buf_append(&word, *rest, 1);
        }
    }
    const struct kl_str copy = kl_arena_str(arena, kl_buf_str(&word));
    kl_buf_fini(&word);
    return copy;
}

static option_list read_options(struct kl_arena *arena)
{
    option_list options = { 0 };
    for (size_t i = 0; i < KL_COUNT_OF(variables); i++) {
        for (const char *rest = getenv(variables[i].name); rest && *rest;) {
            if (isspace((unsigned char)*rest)) {
                rest++;
            } else {
                const struct kl_str text = take_word(&rest, variables[i].has_quotes, arena);
                KL_VEC_PUSH(&options, (struct option){ variables[i].name, text });
            }
        }
    }
    return options;
}

static const char *predefined(struct kl_str name, struct kl_arena *arena)
{
    const bool is_home = kl_str_is(name, "user.home");
    if (is_home || kl_str_is(name, "user.name")) {
        const size_t room = 16 * KL_KIB;
        struct passwd entry;
        struct passwd *user = NULL;
        (void)getpwuid_r(getuid(), &entry, kl_arena_alloc(arena, room), room, &user);
        return !user ? NULL : is_home ? user->pw_dir : user->pw_name;
    }
    if (kl_str_is(name, "user.dir")) {
        return getcwd(kl_arena_alloc(arena, PATH_MAX), PATH_MAX);
    }
    if (kl_str_is(name, "java.io.tmpdir")) {
        return "/tmp";
    }
    return kl_str_is(name, "file.separator") ? "/" : NULL;
}

const char *kl_system_property(const char *name, struct kl_arena *arena)
{
    const char *wanted = kl_arena_format(arena, "-D%s", name).data;
    const char *found = NULL;
    option_list options = read_options(arena);
    KL_EACH(option, options) {
        struct kl_str value = option->text;
        struct kl_str key;
        if (kl_str_split(&value, '=', &key) && kl_str_is(key, wanted)) {
            found = value.data ? value.data : "";
        }
    }
    KL_VEC_FINI(&options);
    return found ? found : predefined(kl_str_from(name), arena);
}

static bool has_item(const char *name, const char *item, bool if_unset)
{
    struct kl_arena scratch = { 0 };
    struct kl_str rest = kl_str_from(kl_system_property(name, &scratch));
    bool is_found = !rest.data && if_unset;
    for (struct kl_str entry; kl_str_split(&rest, ',', &entry);) {
        is_found = is_found || kl_str_is(kl_str_trim(entry), item);
    }
    kl_arena_fini(&scratch);
    return is_found;
}

bool kl_system_property_allows(const char *name, const char *item)
{
    return has_item(name, item, true);
}

bool kl_system_property_lists(const char *name, const char *item)
{
    return has_item(name, item, false);
}

/* Whether the option is a list of TLS versions that includes 1.2. Klamm speaks nothing older, so it
 * allows no version below those in the list. */
static bool allows_tls_1_2(struct kl_str option)
{
    const char *list = strstr(option.data, ".protocols=");
    return list && strstr(list, "TLSv1.2");
}

static const char *advice_for(struct kl_str option)
{
    for (size_t i = 0; i < KL_COUNT_OF(security_options); i++) {
        if (kl_str_starts_with(option, kl_str_from(security_options[i].prefix))) {
            return allows_tls_1_2(option) ? NULL : security_options[i].advice;
        }
    }
    return NULL;
}

void kl_system_properties_check(struct kl_findings *findings)
{
    struct kl_arena scratch = { 0 };
    option_list options = read_options(&scratch);
    KL_EACH(option, options) {
        const char *advice = advice_for(option->text);
        if (advice) {
            kl_findings_block(findings, KL_UNSUPPORTED,
                              "%s: Klamm cannot honour %.*s, and ignoring it would be unsafe; "
                              "remove it (%s)",
                              option->variable, (int)strcspn(option->text.data, "="),
                              option->text.data, advice);
        }
    }
    KL_VEC_FINI(&options);
    kl_arena_fini(&scratch);
}
