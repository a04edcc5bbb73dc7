/* `klamm topic consume`: reads its options, and runs a consumer alone or in a group. */
#include <errno.h>

#include "interrupt.h"
#include "records/commands.h"
#include "records/group_membership.h"

static struct kl_cli_position position_option(struct kl_cli *cli, const char *name,
                                              int64_t otherwise)
{
    return kl_cli_has(cli, name) ? kl_position_parse(cli, name, false)
                                 : (struct kl_cli_position){ KL_POSITION_TIME, otherwise };
}

static struct kl_cli_consumer_options read_options(struct kl_cli *cli)
{
    kl_cli_exclude(cli, "last", "from");
    kl_cli_exclude(cli, "last", "group");
    kl_cli_exclude(cli, "until", "follow");
    KL_EACH(operand, cli->operands) {
        if (kl_cli_has(cli, "group") && strchr(operand->data, ':')) {
            kl_cli_die(cli, KL_EXIT_USAGE, "a group assigns the partitions, so name whole topics");
        }
    }
    return (struct kl_cli_consumer_options){
        .from = position_option(cli, "from", KL_EARLIEST_OFFSET),
        .until = position_option(cli, "until", KL_LATEST_OFFSET),
        .last_count = kl_cli_number_option(cli, "last", 1, INT64_MAX, -1),
        .max_records = kl_cli_number_option(cli, "count", 1, INT64_MAX, INT64_MAX),
        .is_following = kl_cli_has(cli, "follow"),
        .reads_committed = !kl_cli_has(cli, "uncommitted"),
    };
}

static bool is_named_whole(const struct kl_cli *cli, struct kl_str topic)
{
    KL_EACH(operand, cli->operands) {
        if (kl_str_equal(*operand, topic)) {
            return true;
        }
    }
    return false;
}

/* Reads a partition from its start if it was added to a topic that is being followed. */
static void assign_new_partitions(struct kl_cli_consumer *consumer, size_t *known_counts)
{
    KL_EACH(topic, consumer->leaders.topics) {
        size_t *known = &known_counts[topic - consumer->leaders.topics.items];
        for (; *known < topic->partitions.count; ++*known) {
            struct kl_cursor *cursor =
                kl_cli_consumer_cursor(consumer, topic->partitions.items[*known]->name);
            if (cursor->state == KL_CURSOR_UNASSIGNED &&
                is_named_whole(consumer->cli, topic->name)) {
                cursor->state = KL_CURSOR_RESOLVING;
                cursor->position = 0;
            }
        }
    }
}

static void consume_alone(struct kl_cli_consumer *consumer,
                          struct kl_named_partition_array partitions)
{
    struct kl_cli *cli = consumer->cli;
    KL_EACH(partition, partitions) {
        struct kl_cursor *cursor = kl_cli_consumer_cursor(consumer, *partition);
        if (cursor) {
            cursor->state = KL_CURSOR_RESOLVING;
        }
    }
    struct kl_arena *const lasting = cli->arena;
    size_t *known_counts = KL_ARENA_ARRAY(lasting, size_t, consumer->leaders.topics.count);
    struct kl_arena pass = { 0 };
    cli->arena = &pass;
    while (kl_cli_consumer_has_work(consumer) && !kl_cli_consumer_must_stop(consumer) &&
           !kl_interrupt_is_pending()) {
        kl_cli_consumer_poll(consumer);
        if (consumer->options.is_following) {
            assign_new_partitions(consumer, known_counts);
        }
        kl_arena_fini(&pass);
    }
    cli->arena = lasting;
}

static bool is_member_done(const struct kl_cli_consumer *consumer,
                           const struct kl_group_membership *membership)
{
    if (membership->state != KL_MEMBERSHIP_STABLE) {
        return membership->state == KL_MEMBERSHIP_FAILED;
    }
    /* A member that follows stays even without partitions, since it may get some later. */
    return consumer->options.is_following ? consumer->cli->status != KL_EXIT_OK
                                          : !kl_cli_consumer_has_work(consumer);
}

static void consume_in_group(struct kl_cli_consumer *consumer, struct kl_str_array topics)
{
    struct kl_cli *cli = consumer->cli;
    struct kl_group_membership membership;
    kl_group_membership_init(&membership, consumer, kl_str_from(kl_cli_value(cli, "group")),
                             topics);
    struct kl_arena *const lasting = cli->arena;
    struct kl_arena pass = { 0 };
    cli->arena = &pass;
    while (!is_member_done(consumer, &membership) && !kl_cli_consumer_must_stop(consumer) &&
           !kl_interrupt_is_pending()) {
        kl_group_membership_poll(&membership);
        if (membership.state == KL_MEMBERSHIP_STABLE) {
            kl_cli_consumer_poll(consumer);
        }
        kl_arena_fini(&pass);
    }
    cli->arena = lasting;
    if (membership.state == KL_MEMBERSHIP_STABLE && consumer->cursors.count == 0) {
        kl_cli_warn("the group's other members have all the partitions");
    }
    kl_group_membership_fini(&membership);
}

void kl_topic_consume(struct kl_cli *cli)
{
    const struct kl_cli_consumer_options options = read_options(cli);
    struct kl_record_printer printer;
    kl_record_printer_init(&printer, cli);
    const struct kl_named_partition_array partitions = kl_partitions_select(cli, cli->operands);
    const struct kl_str_array topics = kl_partitions_topics(cli->arena, partitions);
    struct kl_cli_consumer consumer;
    kl_cli_consumer_init(&consumer, cli, topics, &options, &printer);
    kl_interrupt_catch();
    if (kl_cli_has(cli, "group")) {
        consume_in_group(&consumer, topics);
    } else {
        consume_alone(&consumer, partitions);
    }
    /* A reader such as head closes the pipe when it has enough, which is no failure. */
    if (printer.write_errno != 0 && printer.write_errno != EPIPE) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "cannot write the output: %s",
                       strerror(printer.write_errno));
    } else if (kl_interrupt_is_pending() && !options.is_following) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "interrupted before the end");
    }
    kl_cli_consumer_fini(&consumer);
    kl_record_printer_fini(&printer);
}
