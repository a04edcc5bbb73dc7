/* Runs kl_server_run on a thread of the fuzzing process. */
#include "server_thread.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "isolation.h"
#include "klamm/base/assert.h"
#include "klamm/config/config.h"
#include "klamm/server/server.h"

static pthread_t thread;
static atomic_bool has_ended;
static enum kl_status status;
static struct kl_error failure;

static void *serve(void *config)
{
    failure = (struct kl_error){ 0 };
    status = kl_server_run(config, &failure);
    atomic_store(&has_ended, true);
    return NULL;
}

void fuzz_server_start(const char *settings)
{
    /* The node's threads inherit this mask. libFuzzer's SIGALRM then goes to the calling thread,
     * and SIGTERM reaches the node only through its signalfd. */
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGALRM);
    sigaddset(&blocked, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    atomic_store(&has_ended, false);
    fuzz_forget_own_port();
    const int result = pthread_create(&thread, NULL, serve, kl_config_from_text(settings));
    KL_ASSERT(result == 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void fuzz_server_ask_to_stop(void)
{
    /* NOLINTNEXTLINE(bugprone-bad-signal-to-kill-thread): it reads the signal from a descriptor. */
    pthread_kill(thread, SIGTERM);
}

bool fuzz_server_has_ended(void)
{
    return atomic_load(&has_ended);
}

enum kl_status fuzz_server_join(struct kl_error *error)
{
    pthread_join(thread, NULL);
    *error = failure;
    return status;
}
