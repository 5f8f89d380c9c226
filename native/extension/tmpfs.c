#include "tmpfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

/* mount(MS_REMOUNT) would also reset the mount's flags. */
static int reconfigure(int directory, const char *size)
{
    int context = (int)syscall(SYS_fspick, directory, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    if (context < 0)
        return -errno;
    int result = 0;
    if (syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "size", size, 0) < 0
        || syscall(SYS_fsconfig, context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
        result = -errno;
    close(context);
    return result;
}

int ociwrap_resize_tmpfs(const char *path, unsigned long long bytes)
{
    char size[24];
    snprintf(size, sizeof size, "%llu", bytes);
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory < 0)
        return -errno;
    struct statfs filesystem;
    int result = fstatfs(directory, &filesystem) < 0 ? -errno
        : filesystem.f_type != TMPFS_MAGIC           ? -EINVAL
                                                     : reconfigure(directory, size);
    close(directory);
    return result;
}
