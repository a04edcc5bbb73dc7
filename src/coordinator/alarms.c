#include "klamm/coordinator/alarms.h"

#include "klamm/base/assert.h"

static struct kl_alarm *at(const struct kl_alarms *alarms, size_t position)
{
    return alarms->heap.items[position - 1];
}

static void place(struct kl_alarms *alarms, struct kl_alarm *alarm, size_t position)
{
    alarms->heap.items[position - 1] = alarm;
    alarm->position = position;
}

/* Fills the hole at position, moving it up or down to where alarm belongs. */
static void settle(struct kl_alarms *alarms, struct kl_alarm *alarm, size_t position)
{
    while (position > 1 && at(alarms, position / 2)->deadline_ms > alarm->deadline_ms) {
        place(alarms, at(alarms, position / 2), position);
        position /= 2;
    }
    for (size_t child = position * 2; child <= alarms->heap.count; child = position * 2) {
        if (child < alarms->heap.count &&
            at(alarms, child + 1)->deadline_ms < at(alarms, child)->deadline_ms) {
            child++;
        }
        if (at(alarms, child)->deadline_ms >= alarm->deadline_ms) {
            break;
        }
        place(alarms, at(alarms, child), position);
        position = child;
    }
    place(alarms, alarm, position);
}

void kl_alarms_fini(struct kl_alarms *alarms)
{
    KL_ASSERT(alarms->heap.count == 0);
    KL_VEC_FINI(&alarms->heap);
}

void kl_alarms_set(struct kl_alarms *alarms, struct kl_alarm *alarm, int64_t deadline_ms)
{
    alarm->deadline_ms = deadline_ms;
    if (!kl_alarm_is_set(alarm)) {
        KL_VEC_PUSH(&alarms->heap, alarm);
        alarm->position = alarms->heap.count;
    }
    settle(alarms, alarm, alarm->position);
}

void kl_alarms_cancel(struct kl_alarms *alarms, struct kl_alarm *alarm)
{
    if (!kl_alarm_is_set(alarm)) {
        return;
    }
    struct kl_alarm *last = alarms->heap.items[--alarms->heap.count];
    if (last != alarm) {
        settle(alarms, last, alarm->position);
    }
    alarm->position = 0;
}

int64_t kl_alarms_next_ms(const struct kl_alarms *alarms)
{
    return alarms->heap.count > 0 ? at(alarms, 1)->deadline_ms : INT64_MAX;
}

struct kl_alarm *kl_alarms_take_due(struct kl_alarms *alarms, int64_t now_ms)
{
    if (alarms->heap.count == 0 || at(alarms, 1)->deadline_ms > now_ms) {
        return NULL;
    }
    struct kl_alarm *alarm = at(alarms, 1);
    kl_alarms_cancel(alarms, alarm);
    return alarm;
}
