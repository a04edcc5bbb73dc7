/* Encodes files in POSIX's ustar format, and compresses them with zlib. */
#include "debug/tarball.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "klamm/base/assert.h"
#include "klamm/base/clock.h"

#define BLOCK_BYTES 512

/* Numbers are octal text. */
struct ustar_header {
    char name[100];
    char mode[8];
    char owner_ids[16];
    char size[12];
    char modified[12];
    char checksum[8];
    char type;
    char link_name[100];
    char magic_and_version[8];
    char unused[247];
};

static_assert(sizeof(struct ustar_header) == BLOCK_BYTES, "a header is one block");

static const uint8_t zeros[2 * BLOCK_BYTES];

enum kl_status kl_tarball_open(struct kl_tarball *tarball, const char *path, struct kl_error *error)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    *tarball = (struct kl_tarball){ .file = fd >= 0 ? gzdopen(fd, "wb") : NULL };
    return tarball->file ? KL_OK : kl_fail_errno(error, errno, "cannot create %s", path);
}

static void put(struct kl_tarball *tarball, const void *data, size_t size)
{
    if (size > 0 && tarball->write_errno == 0 && gzfwrite(data, 1, size, tarball->file) != size) {
        tarball->write_errno = errno ? errno : EIO;
    }
}

/* Fills a field with digits and a terminating NUL. */
static void set_octal(char *field, size_t size, uint64_t value)
{
    field[--size] = '\0';
    for (; size > 0; value /= 8) {
        field[--size] = (char)('0' + value % 8);
    }
}

void kl_tarball_add(struct kl_tarball *tarball, const char *name, struct kl_bytes contents)
{
    struct ustar_header header = { .mode = "0000600", .type = '0' };
    KL_ASSERT(strlen(name) < sizeof(header.name));
    (void)snprintf(header.name, sizeof(header.name), "%s", name);
    memcpy(header.magic_and_version, "ustar\00000", sizeof(header.magic_and_version));
    set_octal(header.size, sizeof(header.size), contents.size);
    set_octal(header.modified, sizeof(header.modified), (uint64_t)kl_wall_ms() / 1000);
    memset(header.checksum, ' ', sizeof(header.checksum));
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof(header); i++) {
        sum += ((const uint8_t *)&header)[i];
    }
    set_octal(header.checksum, sizeof(header.checksum) - 1, sum);
    put(tarball, &header, sizeof(header));
    put(tarball, contents.data, contents.size);
    put(tarball, zeros, (BLOCK_BYTES - contents.size % BLOCK_BYTES) % BLOCK_BYTES);
}

enum kl_status kl_tarball_close(struct kl_tarball *tarball, struct kl_error *error)
{
    put(tarball, zeros, sizeof(zeros));
    if (gzclose(tarball->file) != Z_OK && tarball->write_errno == 0) {
        tarball->write_errno = errno ? errno : EIO;
    }
    return tarball->write_errno == 0
               ? KL_OK
               : kl_fail_errno(error, tarball->write_errno, "cannot write the bundle");
}
