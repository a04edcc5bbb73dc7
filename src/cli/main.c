/* The command line. */
#include <stdio.h>
#include <stdlib.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/config/describe.h"
#include "klamm/metrics/metrics.h"
#include "klamm/server/server.h"

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: klamm [FILE] [--override key=value]...\n"
    "\n"
    "Runs a Kafka-compatible broker in the foreground, and logs to standard error.\n"
    "FILE is a Kafka properties file. Without one, a single node serves clients on\n"
    "127.0.0.1:9092 and HTTP on 127.0.0.1:9404, with its data in ./klamm-data.\n"
    "\n"
    "  --override key=value   take this in place of the file's value\n"
    "  --reference TOPIC      print the reference page for 'settings' or 'metrics'\n"
    "  --version              print the version\n"
    "  --help                 print this\n"
    "\n"
    "SIGTERM or SIGINT stops the broker cleanly. The exit status is then 0; it is 1 after\n"
    "a failure, and 2 for a mistake on the command line.\n"
    "\n"
    "Example: klamm server.properties --override node.id=2\n";

struct arguments {
    const char *file;
    const char **overrides;
    size_t override_count;
};

static int complain(const char *about, const char *argument)
{
    (void)fprintf(stderr, "klamm: %s '%s'; see klamm --help\n", about, argument);
    return EXIT_USAGE;
}

static int print(const char *text)
{
    return fputs(text, stdout) >= 0 && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int print_reference(const char *topic)
{
    struct kl_buf page = { 0 };
    if (strcmp(topic, "settings") == 0) {
        kl_settings_document(&page);
    } else if (strcmp(topic, "metrics") == 0) {
        kl_metrics_document(&page);
    } else {
        return complain("there is no reference page for", topic);
    }
    kl_buf_append(&page, "", 1);
    const int status = print((const char *)page.data);
    kl_buf_fini(&page);
    return status;
}

static int serve(const struct arguments *arguments)
{
    struct kl_error error;
    struct kl_config *config = NULL;
    if (kl_config_load(arguments->file, arguments->overrides, arguments->override_count, &config,
                       &error) != KL_OK ||
        kl_server_run(config, &error) != KL_OK) {
        kl_say(KL_LOGGER_SERVER, KL_LEVEL_FATAL, NULL, "%s", error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

/* Whether **next is this option. If so it gives the value, or NULL, and moves *next onto it. */
static bool take_option(const char *option, char ***next, const char **value)
{
    const size_t size = strlen(option);
    const char *word = **next;
    if (strncmp(word, option, size) != 0 || (word[size] != '\0' && word[size] != '=')) {
        return false;
    }
    *value = word[size] == '=' ? word + size + 1 : *++*next;
    return true;
}

static int run(char **next, struct arguments *arguments)
{
    for (const char *value; *next; next++) {
        const char *word = *next;
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            return print(usage);
        }
        if (strcmp(word, "--version") == 0) {
            return print("klamm " KL_VERSION "\n");
        }
        if (take_option("--reference", &next, &value)) {
            return value ? print_reference(value) : complain("a topic must follow", word);
        }
        if (take_option("--override", &next, &value)) {
            if (!value || !strchr(value, '=')) {
                return complain("key=value must follow", "--override");
            }
            arguments->overrides[arguments->override_count++] = value;
        } else if (word[0] == '-') {
            return complain("there is no option", word);
        } else if (arguments->file) {
            return complain("only one file can be given, so not also", word);
        } else {
            arguments->file = word;
        }
    }
    return serve(arguments);
}

int main(int argc, char **argv)
{
    struct arguments arguments = { .overrides = KL_NEW_ARRAY(const char *, (size_t)argc) };
    const int status = run(argv + (argc > 0), &arguments);
    free(arguments.overrides);
    return status;
}
