/* Sends systemd notifications over the socket that $NOTIFY_SOCKET names. */
#include "systemd_notify.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "klamm/base/logging.h"

void kl_systemd_notify(const char *state)
{
    const struct kl_str path = kl_str_from(getenv("NOTIFY_SOCKET"));
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (path.size == 0) {
        return;
    }
    if (path.size >= sizeof(address.sun_path) || (path.data[0] != '/' && path.data[0] != '@')) {
        KL_WARN(SERVER, "NOTIFY_SOCKET is not the name of a Unix socket: %s", path.data);
        return;
    }
    memcpy(address.sun_path, path.data, path.size);
    if (path.data[0] == '@') {
        address.sun_path[0] = '\0';
    }
    const socklen_t size = offsetof(struct sockaddr_un, sun_path) + path.size;
    const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address, size) < 0) {
        KL_WARN(SERVER, "cannot send %s to the service manager: %s", state, strerror(errno));
    }
    if (fd >= 0) {
        close(fd);
    }
}
