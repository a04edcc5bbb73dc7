/* Finds the command that the first words name, and runs it. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "client/admin_client.h"
#include "help/help.h"
#include "output.h"

/* How many of the words spell the command's name; zero if they do not. */
static size_t match(const struct kl_command *command, char **words)
{
    struct kl_str rest = kl_str_from(command->name);
    size_t count = 0;
    for (struct kl_str part; kl_str_split(&rest, ' ', &part); count++) {
        if (part.size == 0 || !words[count] || !kl_str_is(part, words[count])) {
            return 0;
        }
    }
    return count;
}

static bool is_family(const char *word)
{
    KL_COMMAND_EACH(command) {
        if (strncmp(command->name, word, strlen(word)) == 0 && command->name[strlen(word)] == ' ') {
            return true;
        }
    }
    return false;
}

static void print_family(struct kl_cli *cli, char **words)
{
    const bool is_asked =
        words[1] && (strcmp(words[1], "--help") == 0 || strcmp(words[1], "-h") == 0);
    if (!is_asked && words[1] && words[1][0] != '-') {
        kl_cli_problem(cli, KL_EXIT_USAGE, "there is no command '%s %s'", words[0], words[1]);
    } else if (!is_asked) {
        kl_cli_problem(cli, KL_EXIT_USAGE, "a command must follow '%s'", words[0]);
    }
    struct kl_buf text = { 0 };
    kl_help_list(&text, kl_str_from(words[0]));
    (void)fwrite(text.data, 1, text.size, is_asked ? stdout : stderr);
    kl_buf_fini(&text);
}

static void print_help(const struct kl_command *command)
{
    struct kl_buf text = { 0 };
    kl_help_write(&text, command);
    (void)fwrite(text.data, 1, text.size, stdout);
    kl_buf_fini(&text);
}

static void run(struct kl_cli *cli, char **words)
{
    KL_COMMAND_EACH(command) {
        const size_t count = cli->command == kl_broker_commands ? match(command, words) : 0;
        if (count > 0) {
            cli->command = command;
            words += count;
        }
    }
    if (cli->command == kl_broker_commands && words[0] && is_family(words[0])) {
        print_family(cli, words);
        return;
    }
    kl_cli_parse(cli, words);
    if (kl_cli_has(cli, "help")) {
        print_help(cli->command);
        return;
    }
    cli->document = kl_cli_has(cli, "json") ? json_object() : NULL;
    cli->admin = cli->command->is_offline ? NULL : kl_admin_new(cli);
    cli->command->run(cli);
    kl_admin_free(cli->admin);
}

/* If a standard stream is closed, the next file or socket would get its descriptor, and receive
 * what is written to the stream. So /dev/null is opened there, in the opposite mode, so that
 * using the stream still fails. */
static void occupy_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0) {
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc == 0) {
        return KL_EXIT_USAGE;
    }
    occupy_closed_streams();
    struct kl_arena arena = { 0 };
    struct kl_cli cli = { .command = kl_broker_commands, .arena = &arena };
    run(&cli, argv + 1);
    kl_output_finish(&cli);
    KL_VEC_FINI(&cli.options);
    kl_arena_fini(&arena);
    return cli.status;
}
