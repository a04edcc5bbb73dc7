/* Parses a command's options and operands, as its row in the table of commands declares them. */
#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>

#include "command.h"
#include "klamm/base/buf.h"

/* What getopt_long returns for an operand, and for the command's option number 0. */
#define OPERAND 1
#define FIRST_OPTION_CODE 256

/* A command's options in the form that getopt_long takes. */
struct getopt_table {
    KL_VEC(struct option) long_options;
    struct kl_buf letters;
};

static struct getopt_table getopt_table_of(const struct kl_command *command)
{
    struct getopt_table table = { 0 };
    kl_buf_printf(&table.letters, "-:"); /* Keep operands in order, and print no messages. */
    KL_OPTION_EACH(option, command) {
        const int code = FIRST_OPTION_CODE + (int)table.long_options.count;
        KL_VEC_PUSH(&table.long_options,
                    (struct option){ option->name, option->value != NULL, NULL, code });
        if (option->letter) {
            kl_buf_printf(&table.letters, "%c%s", option->letter, option->value ? ":" : "");
        }
    }
    KL_VEC_PUSH(&table.long_options, (struct option){ 0 });
    kl_buf_append(&table.letters, "", 1);
    return table;
}

/* NULL if the code is no option's. getopt_long takes an abbreviation too, which we refuse: a script
 * that used one would break when an option is added. A letter must also stand alone, or a mistyped
 * -config would be read as -c onfig. */
static const struct kl_option *find_option(const struct kl_command *command, int code,
                                           struct kl_str word)
{
    if (code >= FIRST_OPTION_CODE) {
        const struct kl_option *option =
            kl_command_option(command, (size_t)code - FIRST_OPTION_CODE);
        return word.size == strlen("--") + strlen(option->name) ? option : NULL;
    }
    KL_OPTION_EACH(option, command) {
        if (option->letter && option->letter == code && word.size == strlen("-x")) {
            return option;
        }
    }
    return NULL;
}

/* code is what getopt_long returned for this argument. */
static void take_option(struct kl_cli *cli, int code, const char *argument)
{
    const struct kl_str word = { argument, strcspn(argument, "=") };
    const bool is_refused = code == '?' || code == ':';
    const struct kl_option *option = find_option(cli->command, is_refused ? optopt : code, word);
    if (!option) {
        kl_cli_die(cli, KL_EXIT_USAGE, "there is no option '%.*s'", KL_STR_ARG(word));
    }
    if (!option->is_repeatable && kl_cli_has(cli, option->name)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s can be given only once", option->name);
    }
    if (!option->value && argument[word.size] == '=') {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s takes no value", option->name);
    }
    const bool took_next_option = optarg && !argument[word.size] && strncmp(optarg, "--", 2) == 0;
    if (code == ':' || took_next_option) {
        kl_cli_die(cli, KL_EXIT_USAGE, "%s must follow --%s", option->value, option->name);
    }
    /* For -x=VALUE, optarg would include the equals sign. */
    const char *value = argument[word.size] == '=' ? argument + word.size + 1 : optarg;
    KL_VEC_PUSH(&cli->options, (struct kl_given_option){ option, value ? value : "" });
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
    /* getopt_long skips the word before ours, which is the program's or the command's name. */
    char **argv = words - 1;
    int argc = 1;
    while (argv[argc]) {
        argc++;
    }
    struct getopt_table table = getopt_table_of(cli->command);
    for (;;) {
        const char *argument = argv[optind];
        const int code = getopt_long(argc, argv, (const char *)table.letters.data,
                                     table.long_options.items, NULL);
        if (code == -1) {
            break;
        }
        if (code == OPERAND) {
            *kl_str_push(cli->arena, &cli->operands) = kl_str_from(optarg);
        } else {
            take_option(cli, code, argument);
        }
    }
    for (char **after_dashes = argv + optind; *after_dashes; after_dashes++) {
        *kl_str_push(cli->arena, &cli->operands) = kl_str_from(*after_dashes);
    }
    KL_VEC_FINI(&table.long_options);
    kl_buf_fini(&table.letters);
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

bool kl_cli_parse_bytes(const char *text, double *bytes)
{
    static const char *const units[] = { "", "KiB", "MiB", "GiB" };
    char *unit;
    const double number = strtod(text, &unit);
    for (size_t i = 0; unit != text && i < KL_COUNT_OF(units); i++) {
        if (strcmp(unit, units[i]) == 0) {
            const double value = number * (double)(INT64_C(1) << (10 * i));
            *bytes = i > 0 && value >= 1 && value < 0x1p63 ? (double)(int64_t)value : value;
            return isfinite(value) && value >= 0;
        }
    }
    return false;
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

void kl_cli_exclude(struct kl_cli *cli, const char *name, const char *other_name)
{
    if (kl_cli_has(cli, name) && kl_cli_has(cli, other_name)) {
        kl_cli_die(cli, KL_EXIT_USAGE, "give either --%s or --%s", name, other_name);
    }
}

struct kl_str kl_cli_unescape(struct kl_cli *cli, const char *option, struct kl_str text)
{
    static const char letters[] = "tnr0\\";
    static const char meanings[] = "\t\n\r\0\\";
    char *result = kl_arena_alloc(cli->arena, text.size + 1);
    size_t size = 0;
    for (const char *at = kl_arena_str(cli->arena, text).data; *at;) {
        const char *letter = at[1] ? strchr(letters, at[1]) : NULL;
        if (*at != '\\') {
            result[size++] = *at++;
        } else if (letter) {
            result[size++] = meanings[letter - letters];
            at += 2;
        } else if (at[1] == 'x' && isxdigit((uint8_t)at[2]) && isxdigit((uint8_t)at[3])) {
            result[size++] = (char)strtol((char[]){ at[2], at[3], '\0' }, NULL, 16);
            at += 4;
        } else {
            kl_cli_die(cli, KL_EXIT_USAGE, "--%s has the unknown escape '%.2s'", option, at);
        }
    }
    return (struct kl_str){ result, size };
}
