/* Assigns the active and standby tasks of a Streams group, moving as little state as balance
 * allows. */
#include "klamm/base/assert.h"
#include "klamm/base/macros.h"
#include "klamm/group/sticky_assignor.h"

struct process {
    struct kl_member_indexes members;
    size_t load; /* The tasks of all its members. */
    /* How many more of its members may have one active task above the base. */
    size_t extras_left;
};

struct assignor {
    const struct kl_task_problem *problem;
    struct kl_arena *arena;
    struct process *processes;
    size_t *loads;      /* The tasks of each member. */
    uint32_t *previous; /* The previous active member of each task. */
    size_t base;        /* Every member gets this many active tasks. */
    size_t extras_left; /* How many more members may get one more than that. */
    size_t total_quota; /* A member's share of all active and standby tasks, rounded up. */
};

static size_t divide_up(size_t dividend, size_t divisor)
{
    KL_ASSERT(divisor > 0);
    return (dividend + divisor - 1) / divisor;
}

static struct process *process_of(const struct assignor *assignor, uint32_t member)
{
    return &assignor->processes[assignor->problem->process_of[member]];
}

static void list_processes(struct assignor *assignor)
{
    const struct kl_task_problem *problem = assignor->problem;
    assignor->processes = KL_ARENA_ARRAY(assignor->arena, struct process, problem->process_count);
    for (uint32_t member = 0; member < problem->member_count; member++) {
        process_of(assignor, member)->members.count++;
    }
    for (size_t i = 0; i < problem->process_count; i++) {
        struct process *process = &assignor->processes[i];
        process->extras_left =
            divide_up(assignor->extras_left * process->members.count, problem->member_count);
        process->members = (struct kl_member_indexes){
            KL_ARENA_ARRAY(assignor->arena, uint32_t, process->members.count), 0
        };
    }
    for (uint32_t member = 0; member < problem->member_count; member++) {
        struct kl_member_indexes *members = &process_of(assignor, member)->members;
        members->items[members->count++] = member;
    }
}

static uint32_t least_loaded_member(const struct assignor *assignor, const struct process *process)
{
    uint32_t best = process->members.items[0];
    KL_EACH(member, process->members) {
        best = assignor->loads[*member] < assignor->loads[best] ? *member : best;
    }
    return best;
}

static void add_load(struct assignor *assignor, uint32_t member)
{
    assignor->loads[member]++;
    process_of(assignor, member)->load++;
}

/* Makes the task active on the member, unless the member or its process is full. */
static bool try_active(struct assignor *assignor, struct kl_assigned_task *task, uint32_t member)
{
    struct process *process = process_of(assignor, member);
    if (assignor->loads[member] >= assignor->base) {
        if (assignor->loads[member] > assignor->base || assignor->extras_left == 0 ||
            process->extras_left == 0) {
            return false;
        }
        assignor->extras_left--;
        process->extras_left--;
    }
    add_load(assignor, member);
    task->active = member;
    return true;
}

static bool try_active_in_process(struct assignor *assignor, struct kl_assigned_task *task,
                                  uint32_t member)
{
    return try_active(assignor, task, member) ||
           try_active(assignor, task, least_loaded_member(assignor, process_of(assignor, member)));
}

static int compare_by_partition(const void *a, const void *b)
{
    const struct kl_assigned_task *left = *(struct kl_assigned_task *const *)a;
    const struct kl_assigned_task *right = *(struct kl_assigned_task *const *)b;
    return left->partition != right->partition
               ? (left->partition > right->partition) - (left->partition < right->partition)
               : (left > right) - (left < right);
}

/* Visits the tasks by partition, so that a member that must give up tasks keeps some of each
 * subtopology. */
static void keep_previous_actives(struct assignor *assignor)
{
    const struct kl_task_problem *problem = assignor->problem;
    struct kl_assigned_task **order =
        KL_ARENA_ARRAY(assignor->arena, struct kl_assigned_task *, problem->count);
    for (size_t i = 0; i < problem->count; i++) {
        order[i] = &problem->items[i];
        assignor->previous[i] = order[i]->active;
    }
    qsort(order, problem->count, sizeof(*order), compare_by_partition);
    for (size_t i = 0; i < problem->count; i++) {
        if (order[i]->active != KL_NO_OWNER && !try_active(assignor, order[i], order[i]->active)) {
            order[i]->active = KL_NO_OWNER;
        }
    }
}

static void place_actives_with_state(struct assignor *assignor)
{
    for (size_t i = 0; i < assignor->problem->count; i++) {
        struct kl_assigned_task *task = &assignor->problem->items[i];
        if (task->active == KL_NO_OWNER && assignor->previous[i] != KL_NO_OWNER) {
            try_active_in_process(assignor, task, assignor->previous[i]);
        }
        for (size_t k = 0; task->active == KL_NO_OWNER && k < task->state_holders.count; k++) {
            try_active_in_process(assignor, task, task->state_holders.items[k]);
        }
    }
}

/* Deals the remaining tasks to the members in turn, which spreads each subtopology over them. The
 * queue takes one member from each process at a time, and a full member leaves it. */
static void deal_remaining_actives(struct assignor *assignor)
{
    const struct kl_task_problem *problem = assignor->problem;
    const size_t size = problem->member_count;
    uint32_t *queue = KL_ARENA_ARRAY(assignor->arena, uint32_t, size);
    size_t tail = 0;
    for (size_t rank = 0; tail < size; rank++) {
        for (size_t i = 0; i < problem->process_count; i++) {
            if (rank < assignor->processes[i].members.count) {
                queue[tail++] = assignor->processes[i].members.items[rank];
            }
        }
    }
    size_t head = 0;
    KL_EACH(task, *problem) {
        while (task->active == KL_NO_OWNER) {
            KL_ASSERT(head < tail);
            const uint32_t member = queue[head++ % size];
            if (try_active(assignor, task, member)) {
                queue[tail++ % size] = member;
            }
        }
    }
}

static size_t count_shared_tags(const struct kl_task_problem *problem, size_t a, size_t b)
{
    size_t count = 0;
    for (size_t i = 0; i < problem->tag_count; i++) {
        count += problem->tags[(a * problem->tag_count) + i] ==
                 problem->tags[(b * problem->tag_count) + i];
    }
    return count;
}

/* Counts the tag values that the process shares with the task's copies. Returns SIZE_MAX if it has
 * a copy itself. */
static size_t count_conflicts(const struct kl_task_problem *problem,
                              const struct kl_assigned_task *task, size_t process)
{
    size_t count = 0;
    for (size_t i = 0; i <= task->standbys.count; i++) {
        const size_t other =
            problem->process_of[i == 0 ? task->active : task->standbys.items[i - 1]];
        if (other == process) {
            return SIZE_MAX;
        }
        count += count_shared_tags(problem, process, other);
    }
    return count;
}

static void add_standby(struct assignor *assignor, struct kl_assigned_task *task, uint32_t member)
{
    task->standbys.items[task->standbys.count++] = member;
    add_load(assignor, member);
}

/* Adds a standby in a process that has the task's state, is within its quota, and has at most
 * max_conflicts. Returns false if there is none. */
static bool add_standby_with_state(struct assignor *assignor, size_t index, size_t max_conflicts)
{
    const struct kl_task_problem *problem = assignor->problem;
    struct kl_assigned_task *task = &problem->items[index];
    for (size_t i = 0; i <= task->state_holders.count; i++) {
        uint32_t member = i == 0 ? assignor->previous[index] : task->state_holders.items[i - 1];
        if (member == KL_NO_OWNER ||
            count_conflicts(problem, task, problem->process_of[member]) > max_conflicts) {
            continue;
        }
        if (assignor->loads[member] >= assignor->total_quota) {
            member = least_loaded_member(assignor, process_of(assignor, member));
        }
        if (assignor->loads[member] < assignor->total_quota) {
            add_standby(assignor, task, member);
            return true;
        }
    }
    return false;
}

static bool is_less_loaded(const struct process *a, const struct process *b)
{
    return a->load * b->members.count < b->load * a->members.count;
}

static void add_best_standby(struct assignor *assignor, size_t index)
{
    struct kl_assigned_task *task = &assignor->problem->items[index];
    const struct process *best = assignor->processes;
    size_t fewest = SIZE_MAX;
    for (size_t i = 0; i < assignor->problem->process_count; i++) {
        const size_t conflicts = count_conflicts(assignor->problem, task, i);
        if (conflicts < fewest ||
            (conflicts == fewest && is_less_loaded(&assignor->processes[i], best))) {
            best = &assignor->processes[i];
            fewest = conflicts;
        }
    }
    if (!add_standby_with_state(assignor, index, fewest)) {
        add_standby(assignor, task, least_loaded_member(assignor, best));
    }
}

static void place_standbys(struct assignor *assignor)
{
    const struct kl_task_problem *problem = assignor->problem;
    const size_t wanted = KL_MIN(problem->standby_count, problem->process_count - 1);
    size_t total = problem->count;
    KL_EACH(task, *problem) {
        total += task->is_stateful ? wanted : 0;
    }
    assignor->total_quota = divide_up(total, problem->member_count);
    /* First keep the standbys that can stay, so that the new ones go where there is room. */
    for (size_t i = 0; i < problem->count; i++) {
        struct kl_assigned_task *task = &problem->items[i];
        task->standbys =
            (struct kl_member_indexes){ KL_ARENA_ARRAY(assignor->arena, uint32_t, wanted), 0 };
        bool is_added = task->is_stateful;
        while (is_added && task->standbys.count < wanted) {
            is_added = add_standby_with_state(assignor, i, 0);
        }
    }
    for (size_t i = 0; i < problem->count; i++) {
        while (problem->items[i].is_stateful && problem->items[i].standbys.count < wanted) {
            add_best_standby(assignor, i);
        }
    }
}

void kl_assign_sticky(const struct kl_task_problem *problem, struct kl_arena *arena)
{
    KL_ASSERT(problem->member_count > 0);
    struct assignor assignor = {
        .problem = problem,
        .arena = arena,
        .loads = KL_ARENA_ARRAY(arena, size_t, problem->member_count),
        .previous = KL_ARENA_ARRAY(arena, uint32_t, problem->count),
        .base = problem->count / problem->member_count,
        .extras_left = problem->count % problem->member_count,
    };
    list_processes(&assignor);
    keep_previous_actives(&assignor);
    place_actives_with_state(&assignor);
    deal_remaining_actives(&assignor);
    place_standbys(&assignor);
}
