/* Overrides listen, connect, getaddrinfo and kl_url_fetch, to keep fuzzing off the network. */
#include "isolation.h"

#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "klamm/base/assert.h"
#include "security/url.h"

static _Atomic uint16_t own_port;
static uint16_t redirect_port;
static _Thread_local bool is_harness_thread;
static struct kl_bytes url_body;

uint16_t fuzz_own_port(void)
{
    return atomic_load(&own_port);
}

void fuzz_forget_own_port(void)
{
    atomic_store(&own_port, 0);
}

void fuzz_redirect_connections(void)
{
    redirect_port = fuzz_own_port();
    is_harness_thread = true;
}

void fuzz_reset_connection(int fd)
{
    const struct linger at_once = { .l_onoff = 1 };
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    close(fd);
}

static bool is_loopback(const struct sockaddr_in *address)
{
    return address->sin_family == AF_INET && address->sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

int listen(int fd, int n)
{
    struct sockaddr_in address = { 0 };
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
    KL_ASSERT(is_loopback(&address));
    const int result = (int)syscall(SYS_listen, fd, n);
    atomic_store(&own_port, ntohs(address.sin_port));
    return result;
}

int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
    struct sockaddr_in address = *addr.__sockaddr_in__;
    KL_ASSERT(is_loopback(&address));
    if (redirect_port > 0 && !is_harness_thread) {
        address.sin_port = htons(redirect_port);
    } else {
        KL_ASSERT(ntohs(address.sin_port) == fuzz_own_port());
    }
    return (int)syscall(SYS_connect, fd, &address, len);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    KL_ASSERT(redirect_port > 0 || (name && strcmp(name, "127.0.0.1") == 0));
    __typeof__(&getaddrinfo) real = (__typeof__(real))dlsym(RTLD_NEXT, "getaddrinfo");
    return real("127.0.0.1", service, req, pai);
}

void fuzz_serve_url(struct kl_bytes body)
{
    url_body = body;
}

/* The linker's --wrap option redirects calls to kl_url_fetch here. */
__typeof__(kl_url_fetch) __wrap_kl_url_fetch;

enum kl_status __wrap_kl_url_fetch(const struct kl_url_request *request, struct kl_buf *body,
                                   struct kl_error *error)
{
    (void)request;
    (void)error;
    kl_buf_append(body, url_body.data, url_body.size);
    return KL_OK;
}
