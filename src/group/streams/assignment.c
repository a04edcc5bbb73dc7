/* Runs the sticky assignor on a Streams group's tasks. */
#include "streams/assignment.h"

#include "klamm/group/sticky_assignor.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(assignments, "klamm_group_streams_assignments_total", KL_COUNTER,
          .help = "Target assignments computed for Streams groups.");

/* A member whose process has state for a task. */
struct holder {
    struct kl_assigned_task *task;
    uint32_t member;
    int64_t offset; /* How much state it has. A standby counts as having all of it. */
};

/* The assignor's input for one group. holders is on the heap, and the rest in arena. */
struct assignor_input {
    struct kl_arena *arena;
    const struct kl_streams_group *streams;
    struct kl_modern_members members;
    struct kl_task_problem problem;
    size_t *first_tasks; /* For each subtopology, the index of its first task in problem. */
    KL_VEC(struct holder) holders;
};

static void list_tasks(struct assignor_input *input)
{
    const struct kl_topology *topology = input->streams->topology;
    struct kl_task_problem *problem = &input->problem;
    input->first_tasks = KL_ARENA_ARRAY(input->arena, size_t, topology->count);
    for (size_t i = 0; i < topology->count; i++) {
        input->first_tasks[i] = problem->count;
        problem->count += (size_t)topology->items[i].task_count;
    }
    problem->items = KL_ARENA_ARRAY(input->arena, struct kl_assigned_task, problem->count);
    struct kl_assigned_task *task = problem->items;
    KL_EACH(subtopology, *topology) {
        for (int32_t partition = 0; partition < subtopology->task_count; partition++) {
            *task++ = (struct kl_assigned_task){ .partition = partition,
                                                 .is_stateful = subtopology->changelogs.count > 0,
                                                 .active = KL_NO_OWNER };
        }
    }
}

/* Returns NULL if the topology no longer has the entry's task. */
static struct kl_assigned_task *find_task(const struct assignor_input *input,
                                          const struct kl_assigned_partition *entry)
{
    const struct kl_topology *topology = input->streams->topology;
    const struct kl_subtopology *subtopology =
        kl_topology_find(topology, kl_task_subtopology_id(&input->streams->subtopology_ids, entry));
    if (!subtopology || entry->partition < 0 || entry->partition >= subtopology->task_count) {
        return NULL;
    }
    return &input->problem.items[input->first_tasks[subtopology - topology->items] +
                                 (size_t)entry->partition];
}

static int compare_holders(const void *a, const void *b)
{
    const struct holder *left = a;
    const struct holder *right = b;
    if (left->task != right->task) {
        return left->task < right->task ? -1 : 1;
    }
    if (left->offset != right->offset) {
        return left->offset > right->offset ? -1 : 1;
    }
    return (left->member > right->member) - (left->member < right->member);
}

static void note_member_state(struct assignor_input *input, uint32_t number)
{
    const struct kl_modern_member *member = input->members.items[number];
    KL_EACH(entry, member->target) {
        struct kl_assigned_task *task = find_task(input, entry);
        if (task && kl_task_role(entry) == KL_TASK_ACTIVE) {
            task->active = number;
        } else if (task) {
            KL_VEC_PUSH(&input->holders, (struct holder){ task, number, INT64_MAX });
        }
    }
    KL_EACH(reported, kl_streams_member(member)->offsets) {
        struct kl_assigned_task *task = find_task(input, &reported->task);
        if (task) {
            KL_VEC_PUSH(&input->holders, (struct holder){ task, number, reported->offset });
        }
    }
}

static void list_state_holders(struct assignor_input *input)
{
    for (uint32_t number = 0; number < input->members.count; number++) {
        note_member_state(input, number);
    }
    if (input->holders.count == 0) {
        return;
    }
    qsort(input->holders.items, input->holders.count, sizeof(struct holder), compare_holders);
    uint32_t *next = KL_ARENA_ARRAY(input->arena, uint32_t, input->holders.count);
    KL_EACH(holder, input->holders) {
        struct kl_member_indexes *list = &holder->task->state_holders;
        list->items = list->count++ == 0 ? next : list->items;
        *next++ = holder->member;
    }
    KL_VEC_FINI(&input->holders);
}

/* Returns the number of name in numbers, which counts the distinct names from 0. */
static uint32_t number_of(struct kl_map *numbers, struct kl_arena *arena, struct kl_str name)
{
    uint32_t *number = kl_map_get(numbers, kl_str_bytes(name));
    if (!number) {
        number = KL_ARENA_NEW(arena, uint32_t);
        *number = (uint32_t)numbers->count;
        kl_map_put(numbers, kl_str_bytes(name), number);
    }
    return *number;
}

/* Numbers the processes, and their values of the rack-aware tags. A process has the tags of its
 * first member, and a missing tag counts as an empty one. */
static void list_processes(struct assignor_input *input, struct kl_str_array tag_keys)
{
    struct kl_arena *arena = input->arena;
    uint32_t *process_of = KL_ARENA_ARRAY(arena, uint32_t, input->members.count);
    uint32_t *tags = KL_ARENA_ARRAY(arena, uint32_t, input->members.count * tag_keys.count);
    struct kl_map processes = { 0 };
    struct kl_map values = { 0 };
    uint32_t *next_tag = tags;
    for (size_t i = 0; i < input->members.count; i++) {
        const struct kl_streams_fields *own = &kl_streams_member(input->members.items[i])->own;
        const size_t known_count = processes.count;
        process_of[i] = number_of(&processes, arena, own->process_id);
        for (size_t k = 0; process_of[i] == known_count && k < tag_keys.count; k++) {
            *next_tag++ =
                number_of(&values, arena, kl_streams_find_tag(own->tags, tag_keys.items[k]));
        }
    }
    input->problem.process_of = process_of;
    input->problem.process_count = processes.count;
    input->problem.tags = tags;
    input->problem.tag_count = tag_keys.count;
    kl_map_fini(&processes);
    kl_map_fini(&values);
}

static void list_targets(const struct assignor_input *input, struct kl_assignment_set *targets)
{
    const struct kl_assigned_task *task = input->problem.items;
    KL_EACH(subtopology, *input->streams->topology) {
        const uint32_t number = kl_subtopology_ids_find(&input->streams->subtopology_ids,
                                                        subtopology->stored->subtopology_id);
        for (int32_t partition = 0; partition < subtopology->task_count; partition++, task++) {
            kl_assignment_set_add(input->arena, &targets[task->active],
                                  kl_task_entry(KL_TASK_ACTIVE, number, partition));
            KL_EACH(member, task->standbys) {
                kl_assignment_set_add(input->arena, &targets[*member],
                                      kl_task_entry(KL_TASK_STANDBY, number, partition));
            }
        }
    }
    for (size_t i = 0; i < input->members.count; i++) {
        kl_assignment_set_sort(&targets[i]);
    }
}

void kl_streams_assign(struct kl_coordinator_context *context, struct kl_group *group,
                       struct kl_modern_members members, struct kl_assignment_set *targets)
{
    kl_metric_add(&assignments, 1);
    const struct kl_topology *topology = kl_streams_topology(context, group);
    if (!topology || topology->status != KL_STREAMS_NO_STATUS || members.count == 0) {
        return;
    }
    const struct kl_assignment_configs configs = kl_streams_current_configs(context, group);
    struct assignor_input input = {
        .arena = &context->scratch,
        .streams = kl_streams_of(group),
        .members = members,
        .problem = { .member_count = members.count,
                     .standby_count = (size_t)configs.standby_count },
    };
    list_tasks(&input);
    list_state_holders(&input);
    list_processes(&input, kl_streams_tag_keys(configs, input.arena));
    kl_assign_sticky(&input.problem, input.arena);
    list_targets(&input, targets);
}
