#include "cgroup_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int write_file(int directory_fd, const char *name, const char *value)
{
    if (strchr(name, '/'))
        return EINVAL;
    int fd = openat(directory_fd, name, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return errno;
    size_t length = strlen(value);
    ssize_t written;
    do
        written = write(fd, value, length);
    while (written < 0 && errno == EINTR);
    int error = written < 0 ? errno : (size_t)written < length ? EIO : 0;
    close(fd);
    return error;
}

void ociwrap_write_files(int directory_fd, int count, char **names, char **values, int *errors)
{
    for (int i = 0; i < count; i++)
        errors[i] = write_file(directory_fd, names[i], values[i]);
}
