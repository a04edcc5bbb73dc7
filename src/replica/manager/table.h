/* Builds the next version of the partition table, and tracks the other brokers in it.
 * Threads: a table under construction has one owner. */
#pragma once

#include <stdatomic.h>

#include "klamm/metrics/metrics.h"
#include "klamm/replica/table.h"

/* The two directions of contact with a broker are tracked separately, because one says nothing
 * about the other. A broker that has stopped following this one may still respond to its
 * fetches. */
enum kl_peer_contact {
    KL_PEER_FETCHED,  /* The peer fetched from this broker. */
    KL_PEER_ANSWERED, /* The peer responded to this broker's fetch. */
    KL_PEER_CONTACT_COUNT,
};

/* Another broker. The entry is replaced only when rack or is_klamm changes. */
struct kl_peer_broker {
    struct kl_tree_entry entry;
    int32_t id;
    uint64_t rack;
    bool is_klamm;
    _Atomic int64_t heard_ms[KL_PEER_CONTACT_COUNT];
    struct kl_series *sent_bytes;
    struct kl_series *received_bytes;
};

/* A hash of the rack name, or zero for no rack. Threads: any. */
uint64_t kl_rack_key(struct kl_str rack);

/* NULL if that broker is not registered. */
const struct kl_peer_broker *kl_table_peer(const struct kl_replica_table *table, int32_t id);

/* Records the time of the latest contact with a broker. Threads: any. */
void kl_table_note_peer(const struct kl_replica_table *table, int32_t id,
                        enum kl_peer_contact contact, int64_t now_ms);

/* Both return a table with one reference. The successor has the topics of table and the brokers of
 * image. */
struct kl_replica_table *kl_table_new(void);
struct kl_replica_table *kl_table_successor(const struct kl_replica_table *table,
                                            const struct kl_image *image);

/* These take void pointers, as kl_rcu_pointer requires. Threads: any. */
void kl_table_retain(void *table);
void kl_table_release(void *table);

/* A new entry for topic, which shares the partitions of previous unless that is NULL. It may be
 * changed until the table that it is put in is published. */
struct kl_hosted_topic *kl_hosted_topic_new(const struct kl_topic_image *topic,
                                            const struct kl_hosted_topic *previous);

/* Consumes topic, which replaces any entry with the same name. */
void kl_table_put(struct kl_replica_table *table, struct kl_hosted_topic *topic);
void kl_table_remove(struct kl_replica_table *table, const struct kl_hosted_topic *topic);
