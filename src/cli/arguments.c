/* Reads the words of a command line against a command's row. */
#include <inttypes.h>

#include "command.h"

static const struct kl_option *find_option(const struct kl_command *command, struct kl_str word)
{
    KL_OPTION_EACH(option, command) {
        const struct kl_str name = { word.data + 2, word.size - KL_MIN(word.size, 2) };
        if (word.data[1] == '-' ? kl_str_is(name, option->name)
                                : word.size == 2 && word.data[1] == option->letter) {
            return option;
        }
    }
    return NULL;
}

/* Returns how many words it took. */
static size_t take_option(struct kl_cli *cli, char **words)
{
    const struct kl_str word = { words[0], strcspn(words[0], "=") };
    const struct kl_option *option = find_option(cli->command, word);
    if (!option) {
        kl_cli_die(cli, KL_EXIT_USAGE, "there is no option '%.*s'", KL_STR_ARG(word));
    }
    if (!option->is_repeatable && kl_cli_has(cli, option->name)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s can be given only once", option->name);
    }
    const char *joined = word.data[word.size] == '=' ? word.data + word.size + 1 : NULL;
    if (!option->value && joined) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s takes no value", option->name);
    }
    const bool takes_next = option->value && !joined;
    if (takes_next && (!words[1] || strncmp(words[1], "--", 2) == 0)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s must follow --%s", option->value, option->name);
    }
    const char *value = takes_next ? words[1] : joined;
    KL_VEC_PUSH(&cli->options, (struct kl_given_option){ option, value ? value : "" });
    return takes_next ? 2 : 1;
}

static void check_completeness(struct kl_cli *cli)
{
    const struct kl_command *command = cli->command;
    if (cli->operands.count < command->min_operands) {
        kl_cli_die(cli, KL_EXIT_USAGE, "expected %s", command->operands);
    }
    if (cli->operands.count > command->max_operands && command == kl_broker_commands) {
        kl_cli_die(cli, KL_EXIT_USAGE, "'%s' is no command, and only one file can be given",
                   cli->operands.items[0].data);
    }
    if (cli->operands.count > command->max_operands) {
        kl_cli_die(cli, KL_EXIT_USAGE, "did not expect '%s'",
                   cli->operands.items[command->max_operands].data);
    }
    KL_OPTION_EACH(option, command) {
        if (option->is_required && !kl_cli_has(cli, option->name)) {
            kl_cli_die(cli, KL_EXIT_USAGE, "--%s is required", option->name);
        }
    }
}

void kl_cli_parse(struct kl_cli *cli, char **words)
{
    for (bool has_options = true; *words;) {
        if (has_options && strcmp(*words, "--") == 0) {
            has_options = false;
            words++;
        } else if (has_options && (*words)[0] == '-' && (*words)[1] != '\0') {
            words += take_option(cli, words);
        } else {
            *kl_str_push(cli->arena, &cli->operands) = kl_str_from(*words++);
        }
    }
    if (!kl_cli_has(cli, "help")) {
        check_completeness(cli);
    }
}

const char *kl_cli_value(const struct kl_cli *cli, const char *name)
{
    KL_EACH(given, cli->options) {
        if (strcmp(given->option->name, name) == 0) {
            return given->value;
        }
    }
    return NULL;
}

struct kl_str_array kl_cli_values(const struct kl_cli *cli, const char *name)
{
    struct kl_str_array values = { 0 };
    KL_EACH(given, cli->options) {
        if (strcmp(given->option->name, name) == 0) {
            *kl_str_push(cli->arena, &values) = kl_str_from(given->value);
        }
    }
    return values;
}

int64_t kl_cli_number(struct kl_cli *cli, const char *what, struct kl_str text, int64_t min,
                      int64_t max)
{
    int64_t number;
    if (!kl_str_to_i64(text, &number) || number < min || number > max) {
        kl_cli_die(cli, KL_EXIT_USAGE,
                   "%s must be a number from %" PRId64 " to %" PRId64 ", not '%.*s'", what, min,
                   max, KL_STR_ARG(text));
    }
    return number;
}

int64_t kl_cli_number_option(struct kl_cli *cli, const char *name, int64_t min, int64_t max,
                             int64_t otherwise)
{
    const char *text = kl_cli_value(cli, name);
    const char *what = kl_arena_format(cli->arena, "--%s", name).data;
    return text ? kl_cli_number(cli, what, kl_str_from(text), min, max) : otherwise;
}

struct kl_i32_array kl_cli_ids(struct kl_cli *cli, const char *what, struct kl_str list)
{
    struct kl_i32_array ids = { 0 };
    for (struct kl_str id; kl_str_split(&list, ',', &id);) {
        *kl_i32_push(cli->arena, &ids) = (int32_t)kl_cli_number(cli, what, id, 0, INT32_MAX);
    }
    return ids;
}

void kl_cli_split_setting(struct kl_cli *cli, struct kl_str text, struct kl_str *key,
                          struct kl_str *value)
{
    *value = text;
    if (!kl_str_split(value, '=', key) || !value->data || key->size == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "expected key=value, not '%.*s'", KL_STR_ARG(*key));
    }
}
