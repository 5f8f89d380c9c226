#include "nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static int is_node(const struct stat *file, mode_t mode, dev_t device)
{
    return (file->st_mode & S_IFMT) == (mode & S_IFMT) && file->st_rdev == device;
}

/* Through a descriptor, and only if that is still our node: the name may now be a hard link to
 * any file. */
static int change_owner(int directory_fd, const char *name, mode_t mode, dev_t device, uid_t uid,
                        gid_t gid)
{
    int fd = openat(directory_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    struct stat node;
    int result = 0;
    if (fstat(fd, &node) < 0)
        result = -errno;
    else if (!is_node(&node, mode, device))
        result = -ESTALE;
    else if (fchownat(fd, "", uid, gid, AT_EMPTY_PATH) < 0)
        result = -errno;
    close(fd);
    return result;
}

int ociwrap_make_node(int directory_fd, const char *name, unsigned mode, unsigned major,
                      unsigned minor, unsigned uid, unsigned gid)
{
    if (strchr(name, '/') || !(S_ISCHR(mode) || S_ISBLK(mode)))
        return -EINVAL;
    dev_t device = makedev(major, minor);
    mode_t mask = umask(0);
    int result = mknodat(directory_fd, name, mode, device) < 0 ? -errno : 0;
    umask(mask);
    if (result == 0 && (result = change_owner(directory_fd, name, mode, device, uid, gid)) < 0)
        unlinkat(directory_fd, name, 0);
    return result;
}

int ociwrap_remove_node(int directory_fd, const char *name, unsigned mode, unsigned major,
                        unsigned minor)
{
    struct stat node;
    if (strchr(name, '/'))
        return -EINVAL;
    if (fstatat(directory_fd, name, &node, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    if (!is_node(&node, mode, makedev(major, minor)))
        return -ESTALE;
    return unlinkat(directory_fd, name, 0) < 0 ? -errno : 0;
}
