/* Builds the planner's model from a cluster's description, and applies changes to it. */
#include "model.h"

#include "klamm/base/assert.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"

/* Counting the replicas of a topic this small is about as quick as looking the count up, and a
 * table for each of many small topics would take much memory. */
#define SMALL_TOPIC_PARTITIONS 8

/* The index that names has for key. A new key gets *count, which then grows. */
static int32_t index_of(struct kl_model *model, struct kl_map *names, struct kl_bytes key,
                        int32_t *count)
{
    int32_t *index = kl_map_get(names, key);
    if (!index) {
        index = KL_ARENA_NEW(&model->arena, int32_t);
        *index = (*count)++;
        kl_map_put(names, key, index);
    }
    return *index;
}

static struct kl_bytes rack_key(struct kl_str rack)
{
    return rack.size > 0 ? kl_str_bytes(rack) : KL_BYTES_EMPTY;
}

static void read_brokers(struct kl_model *model, const struct kl_balance_cluster *cluster,
                         struct kl_map *ids, struct kl_map *racks)
{
    KL_VEC(struct kl_balance_broker) all = { 0 };
    for (size_t i = 0; i < cluster->broker_count; i++) {
        KL_VEC_PUSH(&all, cluster->brokers[i]);
        index_of(model, ids, KL_BYTES_OF(cluster->brokers[i].id), &model->broker_count);
    }
    KL_ASSERT((size_t)model->broker_count == cluster->broker_count);
    for (size_t t = 0; t < cluster->topic_count; t++) {
        for (size_t p = 0; p < cluster->topics[t].partition_count; p++) {
            const struct kl_balance_partition *partition = &cluster->topics[t].partitions[p];
            for (size_t r = 0; r < partition->replica_count; r++) {
                const int32_t *id = &partition->replicas[r].broker_id;
                if ((size_t)index_of(model, ids, KL_BYTES_OF(*id), &model->broker_count) ==
                    all.count) {
                    KL_VEC_PUSH(&all, (struct kl_balance_broker){ .id = *id });
                }
            }
        }
    }
    model->brokers = KL_ARENA_ARRAY(&model->arena, struct kl_model_broker, all.count);
    model->rack_stays = KL_ARENA_ARRAY(&model->arena, bool, all.count);
    for (size_t i = 0; i < all.count; i++) {
        struct kl_model_broker *broker = &model->brokers[i];
        broker->given = all.items[i];
        broker->rack = index_of(model, racks, rack_key(broker->given.rack), &model->rack_count);
        broker->first_dir = model->dir_count;
        model->dir_count += (int32_t)broker->given.dir_count;
        model->rack_stays[broker->rack] |= i < cluster->broker_count && !broker->given.leaving;
    }
    model->dirs = KL_ARENA_ARRAY(&model->arena, struct kl_model_dir, model->dir_count);
    KL_VEC_FINI(&all);
}

/* Adds a role's load to a broker, or with a sign of -1 takes it away. */
static void charge(struct kl_model *model, const struct kl_model_partition *partition,
                   int32_t index, enum kl_load_role role, int sign)
{
    struct kl_model_broker *broker = &model->brokers[index];
    struct kl_model_topic *topic = &model->topics[partition->topic];
    const int total_sign = broker->weight[role] > 0 ? sign : 0;
    for (enum kl_measure measure = 0; measure < KL_MEASURE_COUNT; measure++) {
        if (kl_measure_role(measure) == role) {
            broker->load[measure] += sign * partition->amount[measure];
            model->total[measure] += total_sign * partition->amount[measure];
        }
    }
    topic->total[role] += total_sign;
    if (topic->counts) {
        topic->counts[index * KL_LOAD_ROLE_COUNT + role] += sign;
    }
}

static void charge_replica(struct kl_model *model, const struct kl_model_partition *partition,
                           const struct kl_model_replica *replica, int sign)
{
    charge(model, partition, replica->broker, KL_LOAD_ROLE_REPLICA, sign);
    if (replica->dir != KL_MODEL_NONE) {
        const int64_t bytes = sign * partition->amount[KL_MEASURE_BYTES];
        model->dirs[replica->dir].used_bytes += bytes;
        if (!kl_assignment_has(&partition->start, replica)) {
            model->dirs[replica->dir].peak_bytes += bytes;
        }
    }
}

struct kl_model_assignment kl_model_new_assignment(struct kl_model *model,
                                                   const struct kl_model_partition *partition)
{
    const struct kl_model_topic *topic = &model->topics[partition->topic];
    const struct kl_balance_partition *given =
        &topic->given->partitions[partition - model->partitions - topic->first_partition];
    const int32_t wanted = KL_MIN(topic->given->replication_factor, model->broker_count);
    return (struct kl_model_assignment){
        .replicas = KL_ARENA_ARRAY(&model->arena, struct kl_model_replica,
                                   KL_MAX((int32_t)given->replica_count, wanted)),
        .leader = KL_MODEL_NONE,
    };
}

static void read_partition(struct kl_model *model, struct kl_model_partition *partition,
                           const struct kl_balance_partition *given, const struct kl_map *ids)
{
    partition->amount[KL_MEASURE_REPLICAS] = partition->amount[KL_MEASURE_LEADERS] = 1;
    partition->amount[KL_MEASURE_BYTES] = KL_MAX(given->size_bytes, 0);
    partition->amount[KL_MEASURE_WRITES] = KL_MAX(given->write_bytes_per_s, 0);
    partition->amount[KL_MEASURE_READS] = KL_MAX(given->read_bytes_per_s, 0);
    partition->pinned = given->pinned;
    partition->now = kl_model_new_assignment(model, partition);
    partition->start = kl_model_new_assignment(model, partition);
    for (size_t i = 0; i < given->replica_count; i++) {
        const struct kl_balance_replica *replica = &given->replicas[i];
        const int32_t index = *(int32_t *)kl_map_get(ids, KL_BYTES_OF(replica->broker_id));
        const struct kl_model_broker *broker = &model->brokers[index];
        const bool has_dir = replica->dir >= 0 && (size_t)replica->dir < broker->given.dir_count;
        partition->now.replicas[partition->now.count++] = (struct kl_model_replica){
            .broker = index,
            .dir = has_dir ? broker->first_dir + replica->dir : KL_MODEL_NONE,
            .in_sync = replica->in_sync && broker->given.live,
        };
        charge_replica(model, partition, &partition->now.replicas[i], 1);
        partition->keeps_dead_replica |= !broker->given.live && !broker->given.leaving;
        if (replica->broker_id == given->leader_id && partition->now.replicas[i].in_sync) {
            partition->now.leader = index;
            charge(model, partition, index, KL_LOAD_ROLE_LEADER, 1);
        }
    }
}

static void read_topics(struct kl_model *model, const struct kl_balance_cluster *cluster,
                        const struct kl_map *ids, const struct kl_map *racks)
{
    size_t partition_count = 0;
    for (size_t i = 0; i < cluster->topic_count; i++) {
        partition_count += cluster->topics[i].partition_count;
    }
    model->partitions = KL_ARENA_ARRAY(&model->arena, struct kl_model_partition, partition_count);
    model->topics = KL_ARENA_ARRAY(&model->arena, struct kl_model_topic, cluster->topic_count);
    model->topic_count = (int32_t)cluster->topic_count;
    for (int32_t t = 0; t < model->topic_count; t++) {
        const struct kl_balance_topic *given = &cluster->topics[t];
        const int32_t *rack = given->preferred_rack.size > 0
                                  ? kl_map_get(racks, kl_str_bytes(given->preferred_rack))
                                  : NULL;
        model->topics[t] = (struct kl_model_topic){
            .given = given,
            .first_partition = model->partition_count,
            .partition_count = (int32_t)given->partition_count,
            .preferred_rack = rack ? *rack : KL_MODEL_NONE,
        };
        if (given->partition_count > SMALL_TOPIC_PARTITIONS) {
            model->topics[t].counts =
                KL_ARENA_ARRAY(&model->arena, int32_t, model->broker_count * KL_LOAD_ROLE_COUNT);
        }
        for (size_t i = 0; i < given->partition_count; i++) {
            struct kl_model_partition *partition = &model->partitions[model->partition_count++];
            partition->topic = t;
            read_partition(model, partition, &given->partitions[i], ids);
        }
    }
}

static void read_dirs(struct kl_model *model, struct kl_model_broker *broker)
{
    for (size_t i = 0; i < broker->given.dir_count; i++) {
        struct kl_model_dir *dir = &model->dirs[broker->first_dir + i];
        dir->capacity_bytes = KL_MAX(dir->used_bytes + broker->given.dirs[i].free_bytes, 0);
        dir->limit_bytes =
            (int64_t)((double)dir->capacity_bytes * model->options.fill_limit_percent / 100);
        dir->cordoned = broker->given.dirs[i].cordoned || dir->capacity_bytes == 0;
        broker->usable_bytes += dir->cordoned ? 0 : dir->capacity_bytes;
    }
}

static int compare_sizes(const void *left, const void *right)
{
    const struct kl_model_partition *a = *(struct kl_model_partition *const *)left;
    const struct kl_model_partition *b = *(struct kl_model_partition *const *)right;
    if (a->amount[KL_MEASURE_BYTES] != b->amount[KL_MEASURE_BYTES]) {
        return a->amount[KL_MEASURE_BYTES] < b->amount[KL_MEASURE_BYTES] ? 1 : -1;
    }
    return (a > b) - (a < b);
}

static void sort_by_size(struct kl_model *model)
{
    model->largest_first =
        KL_ARENA_ARRAY(&model->arena, struct kl_model_partition *, model->partition_count);
    for (int32_t i = 0; i < model->partition_count; i++) {
        model->largest_first[i] = &model->partitions[i];
    }
    qsort(model->largest_first, model->partition_count, sizeof(*model->largest_first),
          compare_sizes);
}

void kl_model_init(struct kl_model *model, const struct kl_balance_cluster *cluster,
                   const struct kl_balance_options *options)
{
    *model = (struct kl_model){ .options = *options };
    struct kl_map ids = { 0 };
    struct kl_map racks = { 0 };
    read_brokers(model, cluster, &ids, &racks);
    read_topics(model, cluster, &ids, &racks);
    for (int32_t i = 0; i < model->broker_count; i++) {
        read_dirs(model, &model->brokers[i]);
    }
    sort_by_size(model);
    kl_map_fini(&racks);
    kl_map_fini(&ids);
}

void kl_model_fini(struct kl_model *model)
{
    kl_arena_fini(&model->arena);
}

void kl_assignment_copy(struct kl_model_assignment *to, const struct kl_model_assignment *from)
{
    memcpy(to->replicas, from->replicas, from->count * sizeof(*from->replicas));
    to->count = from->count;
    to->leader = from->leader;
}

bool kl_assignment_equal(const struct kl_model_assignment *a, const struct kl_model_assignment *b)
{
    bool equal = a->count == b->count && a->leader == b->leader;
    for (int32_t i = 0; equal && i < a->count; i++) {
        equal = a->replicas[i].broker == b->replicas[i].broker &&
                a->replicas[i].dir == b->replicas[i].dir;
    }
    return equal;
}

void kl_model_begin_round(struct kl_model *model)
{
    for (int32_t i = 0; i < model->partition_count; i++) {
        kl_assignment_copy(&model->partitions[i].start, &model->partitions[i].now);
        model->partitions[i].leader_may_change = false;
    }
    for (int32_t i = 0; i < model->dir_count; i++) {
        model->dirs[i].peak_bytes = model->dirs[i].used_bytes;
    }
}

int32_t kl_model_topic_count(const struct kl_model *model, int32_t topic, int32_t broker,
                             enum kl_load_role role)
{
    const struct kl_model_topic *entry = &model->topics[topic];
    if (entry->counts) {
        return entry->counts[broker * KL_LOAD_ROLE_COUNT + role];
    }
    int32_t count = 0;
    for (int32_t i = 0; i < entry->partition_count; i++) {
        const struct kl_model_assignment *now = &model->partitions[entry->first_partition + i].now;
        count += role == KL_LOAD_ROLE_LEADER ? now->leader == broker
                                             : kl_assignment_find(now, broker) != NULL;
    }
    return count;
}

static void note_change(struct kl_model *model, struct kl_model_partition *partition,
                        enum kl_balance_goal reason)
{
    partition->reason = partition->reason ? partition->reason : reason;
    model->change_count++;
}

void kl_model_set_leader(struct kl_model *model, struct kl_model_partition *partition,
                         int32_t broker, enum kl_balance_goal reason)
{
    if (broker != partition->now.leader) {
        charge(model, partition, partition->now.leader, KL_LOAD_ROLE_LEADER, -1);
        charge(model, partition, broker, KL_LOAD_ROLE_LEADER, 1);
        partition->now.leader = broker;
        note_change(model, partition, reason);
    }
}

static void charge_partition(struct kl_model *model, const struct kl_model_partition *partition,
                             int sign)
{
    for (int32_t i = 0; i < partition->now.count; i++) {
        charge_replica(model, partition, &partition->now.replicas[i], sign);
    }
    charge(model, partition, partition->now.leader, KL_LOAD_ROLE_LEADER, sign);
}

void kl_model_restore(struct kl_model *model, struct kl_model_partition *partition,
                      const struct kl_model_assignment *earlier)
{
    charge_partition(model, partition, -1);
    kl_assignment_copy(&partition->now, earlier);
    charge_partition(model, partition, 1);
}

static int32_t first_in_sync(const struct kl_model_assignment *assignment)
{
    int32_t i = 0;
    while (i < assignment->count && !assignment->replicas[i].in_sync) {
        i++;
    }
    KL_ASSERT(i < assignment->count);
    return assignment->replicas[i].broker;
}

void kl_model_move(struct kl_model *model, struct kl_model_partition *partition, int32_t from,
                   int32_t to, int32_t dir, enum kl_balance_goal reason)
{
    struct kl_model_assignment *now = &partition->now;
    struct kl_model_replica *replica =
        from == KL_MODEL_NONE ? &now->replicas[now->count++] : kl_assignment_find(now, from);
    if (from != KL_MODEL_NONE) {
        charge_replica(model, partition, replica, -1);
    }
    if (to == KL_MODEL_NONE) {
        now->count--;
        memmove(replica, replica + 1, (now->replicas + now->count - replica) * sizeof(*replica));
    } else {
        const struct kl_model_replica *before = kl_assignment_find(&partition->start, to);
        *replica = (struct kl_model_replica){ to, dir, .in_sync = !before || before->in_sync };
        charge_replica(model, partition, replica, 1);
    }
    if (from == now->leader) {
        const bool follows = to != KL_MODEL_NONE && replica->in_sync;
        kl_model_set_leader(model, partition, follows ? to : first_in_sync(now), reason);
    }
    partition->leader_may_change |= from != to;
    note_change(model, partition, reason);
}
