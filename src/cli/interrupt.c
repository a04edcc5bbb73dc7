/* Records that SIGINT or SIGTERM has arrived. */
#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>

static atomic_bool is_pending;

static void on_signal(int number)
{
    (void)number;
    is_pending = true;
    (void)signal(SIGINT, SIG_DFL);
    (void)signal(SIGTERM, SIG_DFL);
}

void kl_interrupt_catch(void)
{
    (void)signal(SIGINT, on_signal);
    (void)signal(SIGTERM, on_signal);
    (void)signal(SIGPIPE, SIG_IGN);
}

bool kl_interrupt_is_pending(void)
{
    return is_pending;
}
