#include "visits.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

/* The child's exit status is its errno. It exits at once, which releases all that it opened. */
static _Noreturn void finish(int succeeded)
{
    _exit(succeeded ? 0 : errno);
}

static int outcome(pid_t child)
{
    int status = 0;
    if (child < 0)
        return -errno;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return -errno;
    return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

/* The nodes are in a tmpfs that is mounted nowhere. access() runs the same check as open(). */
static _Noreturn void probe(int procs_fd, struct ociwrap_device *devices, int count)
{
    char name[16];
    int context = (int)syscall(SYS_fsopen, "tmpfs", 0), directory = -1;
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
        || (directory = (int)syscall(SYS_fsmount, context, 0, 0)) < 0)
        finish(0);
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "%d", i);
        dev_t numbers = makedev(devices[i].major, devices[i].minor);
        if (mknodat(directory, name, devices[i].mode | 0600, numbers) < 0)
            finish(0);
    }
    if (write(procs_fd, "0", 1) < 0)
        finish(0);
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "%d", i);
        devices[i].access = (faccessat(directory, name, R_OK, 0) == 0 ? R_OK : 0)
            | (faccessat(directory, name, W_OK, 0) == 0 ? W_OK : 0);
    }
    finish(1);
}

int ociwrap_probe_devices(int procs_fd, struct ociwrap_device *devices, int count)
{
    if (count <= 0)
        return 0;
    size_t size = (size_t)count * sizeof *devices;
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return -errno;
    memcpy(shared, devices, size);
    pid_t child = fork();
    if (child == 0)
        probe(procs_fd, shared, count);
    int result = outcome(child);
    memcpy(devices, shared, size);
    munmap(shared, size);
    return result;
}

/* Both ends are descriptors, so a link that the container swaps in is never followed. */
static _Noreturn void bind_node(const char *host_path, int namespace_fd, int directory_fd,
                                const char *name, unsigned uid, unsigned gid)
{
    int tree = (int)syscall(SYS_open_tree, AT_FDCWD, host_path, OPEN_TREE_CLONE);
    if (tree < 0 || setns(namespace_fd, CLONE_NEWNS) < 0)
        finish(0);
    setfsgid(gid); /* the container's tmpfs has no id for the host's root */
    setfsuid(uid);
    int point = openat(directory_fd, name, O_RDONLY | O_CREAT | O_EXCL, 0);
    if (point < 0)
        finish(0);
    if (syscall(SYS_move_mount, tree, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0)
        finish(1);
    int error = errno;
    unlinkat(directory_fd, name, 0);
    _exit(error);
}

int ociwrap_bind_node(const char *host_path, int namespace_fd, int directory_fd, const char *name,
                      unsigned uid, unsigned gid)
{
    if (strchr(name, '/'))
        return -EINVAL;
    pid_t child = fork();
    if (child == 0)
        bind_node(host_path, namespace_fd, directory_fd, name, uid, gid);
    return outcome(child);
}

int ociwrap_join_namespace(int namespace_fd)
{
    return setns(namespace_fd, 0) < 0 ? -errno : 0;
}
