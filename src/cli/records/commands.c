/* The table rows of `klamm topic produce`, `consume` and `trim`. */
#include "records/commands.h"

#include "client/position.h"

const struct kl_command kl_record_commands[] = {
    {
        .name = "topic produce",
        .operands = "TOPIC",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Writes each line of standard input as a record.",
        .details = "It waits for all in-sync replicas, and writes no record twice. A key goes to "
                   "the partition that Kafka's Java producer would choose. A separator may use "
                   "the escapes \\t, \\n, \\r, \\0, \\xNN and \\\\.",
        .options = {
            { "key", "KEY", "The key of every record." },
            { "key-separator", "TEXT", "Each line is a key, this text, and a value." },
            { "header", "key=value", "A header for every record. May be repeated.", .is_repeatable = true },
            { "tombstones", NULL, "Write an empty value as null, which deletes its key from a compacted topic." },
            { "partition", "N", "The partition for every record." },
            { "format", "FORMAT",
              "text, the default; json, for the lines that `topic consume --json` prints; or raw, "
              "to write all the input as one record." },
            { "delimiter", "TEXT",
              "What ends a record, in place of a line ending. Every other byte is kept." },
            { "compression", "CODEC", "none, the default, gzip, snappy, lz4 or zstd." },
        },
        .examples = { "topic produce orders --compression zstd < orders.txt",
                      "topic produce prices --key-separator : --tombstones",
                      "topic produce images --key logo --format raw < logo.png" },
        .run = kl_topic_produce,
    },
    {
        .name = "topic consume",
        .operands = "TOPIC[:0,1]...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Prints the records of topics.",
        .details = "It stops at the end that each partition had at the start, and leaves out "
                   "aborted transactions. --json prints an object on each line. On a terminal, "
                   "control characters in records are shown as escapes.",
        .options = {
            { "from", "WHERE", KL_POSITION_FORMS ". The default is earliest." },
            { "until", "WHERE", "Stop before this offset or time." },
            { "last", "N", "Start with the last N records of each partition." },
            { "count", "N", "Stop after N records in all.", .letter = 'n' },
            { "follow", NULL, "Wait for new records, until interrupted.", .letter = 'f' },
            { "group", "GROUP",
              "Join this consumer group, start at its offsets, and commit what was printed. --from "
              "applies where it has no offset." },
            { "uncommitted", NULL, "Include the records of open and aborted transactions." },
            { "format", "TEXT",
              "What to print for a record: %v value, %k key, %h headers, %t topic, %p partition, "
              "%o offset, %d time, %T time in milliseconds, %V and %K sizes, which are -1 for "
              "null, %% and escapes such as \\t. The default is '%v\\n'." },
        },
        .examples = { "topic consume orders --last 10 --follow",
                      "topic consume orders:3 --from 15m --format '%d %o %k %v\\n'",
                      "topic consume orders --group billing --count 100 --json" },
        .run = kl_topic_consume,
    },
    {
        .name = "topic trim",
        .operands = "TOPIC[:0,1]...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Deletes the oldest records of partitions, for good.",
        .details = "Without --execute it only shows what it would do.",
        .options = {
            { "before", "WHERE", "The first record to keep: " KL_POSITION_FORMS ".", .is_required = true },
            { "execute", NULL, "Delete the records." },
        },
        .examples = { "topic trim orders --before 7d", "topic trim orders:3 --before 1500 --execute" },
        .run = kl_topic_trim,
    },
    { 0 },
};
