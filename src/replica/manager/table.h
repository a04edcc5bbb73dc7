/* Making the next version of the table, and what it holds about other brokers.
 * Threads: a table under construction has one owner. */
#pragma once

#include <stdatomic.h>

#include "klamm/metrics/metrics.h"
#include "klamm/replica/table.h"

/* Most brokers both lead and follow each other, and one link says nothing of the other: a broker
 * that has deposed us as its leader still answers our fetches. */
enum kl_peer_contact {
    KL_PEER_FETCHED,  /* It fetched from us. */
    KL_PEER_ANSWERED, /* It answered our fetch. */
    KL_PEER_CONTACT_COUNT,
};

/* Another broker. The entry is replaced only when its rack or kind changes. */
struct kl_peer_broker {
    struct kl_tree_entry entry;
    int32_t id;
    uint64_t rack;
    bool is_klamm;
    _Atomic int64_t heard_ms[KL_PEER_CONTACT_COUNT];
    struct kl_series *sent_bytes;
    struct kl_series *received_bytes;
};

/* Equal for equal names, and zero for none. Threads: any. */
uint64_t kl_rack_key(struct kl_str rack);

/* NULL if that broker is not registered. */
const struct kl_peer_broker *kl_table_peer(const struct kl_replica_table *table, int32_t id);

/* Says that the broker has just been heard from. Threads: any. */
void kl_table_note_peer(const struct kl_replica_table *table, int32_t id,
                        enum kl_peer_contact contact, int64_t now_ms);

/* Both give one reference. The successor has the same topics, and the brokers of image. */
struct kl_replica_table *kl_table_new(void);
struct kl_replica_table *kl_table_successor(const struct kl_replica_table *table,
                                            const struct kl_image *image);

/* Untyped, to suit a kl_rcu_pointer. Threads: any. */
void kl_table_retain(void *table);
void kl_table_release(void *table);

/* A new entry for topic, which shares the partitions of previous unless that is NULL. It may be
 * changed until the table that it is put in is published. */
struct kl_hosted_topic *kl_hosted_topic_new(const struct kl_topic_image *topic,
                                            const struct kl_hosted_topic *previous);

/* Consumes topic, which replaces any of its name. */
void kl_table_put(struct kl_replica_table *table, struct kl_hosted_topic *topic);
void kl_table_remove(struct kl_replica_table *table, const struct kl_hosted_topic *topic);
