#include "finish.h"

#include "report.h"
#include "start.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* Follows no link, since the image chooses those. Returns -1 on failure. */
static int open_below(int directory, const char *path, int flags)
{
    char *rest = format("%s", path);
    for (const char *part; (part = strsep(&rest, "/"));) {
        if (equal(part, ".."))
            return -1;
        if (*part)
            directory = openat(directory, part, O_NOFOLLOW | (rest ? O_PATH | O_DIRECTORY : flags));
    }
    return directory;
}

/* In a user namespace, the container's /dev takes no file of the host's root. */
static void act_as_owner_of(int directory)
{
    struct stat status;
    if (fstat(directory, &status) == 0) {
        setfsgid(status.st_gid);
        setfsuid(status.st_uid);
    }
}

/* The driver's libraries read this file, and unless it says 0 they make a node for every GPU of the
 * host. A runtime refuses a mount in /proc. The working directory is our /proc/self/fd. */
static void cover_params(int root, int dev)
{
    static const char setting[] = "ModifyDeviceFiles: 1\n";
    struct stat status;
    int params = open_below(root, "proc/driver/nvidia/params", O_PATH);
    if (fstat(params, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    char *text = read_to_end(open(format("%d", params), O_RDONLY));
    char *line = text ? strstr(text, setting) : NULL;
    if (!line)
        return;
    *strchr(line, '1') = '0';
    int copy = openat(dev, ".nvidia-params", O_WRONLY | O_CREAT | O_EXCL, 0444);
    if (write(copy, text, strlen(text)) == (ssize_t)strlen(text))
        mount(format("%d", copy), format("%d", params), NULL, MS_BIND, NULL);
}

/* The runtime has made a second node at the link's path, which stays if this fails. */
static void replace_node(int dev, const char *target, char *path)
{
    static const char temporary[] = ".ociwrap-link";
    struct stat status;
    char *name = strrchr(path, '/');
    *name++ = '\0';
    int directory = open_below(dev, path + strlen("/dev"), O_PATH | O_DIRECTORY);
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISCHR(status.st_mode))
        return;
    if (symlinkat(target, directory, temporary) == 0
        && renameat(directory, temporary, directory, name) != 0)
        unlinkat(directory, temporary, 0);
}

/* Joins the container's mount namespace. `root_on_host` is NULL if its root has been changed. */
static void finish(int pid, const char *root_on_host, char **tasks, size_t count)
{
    const char *namespace = format("/proc/%d/ns/mnt", pid);
    if (is_same_file(namespace, "/proc/self/ns/mnt"))
        return;
    int root = open(format("/proc/%d/root", pid), O_PATH | O_DIRECTORY);
    int descriptors = open("/proc/self/fd", O_PATH | O_DIRECTORY);
    if (setns(open(namespace, O_RDONLY), CLONE_NEWNS) != 0 || fchdir(descriptors) != 0)
        return;
    if (root_on_host)
        root = open(root_on_host, O_PATH | O_DIRECTORY);
    int dev = open_below(root, "dev", O_PATH | O_DIRECTORY);
    if (dev < 0)
        return;
    umask(0);
    act_as_owner_of(dev);
    for (size_t i = 0; i < count; i++) {
        char *task = tasks[i], *separator = strstr(task, "::/dev/");
        if (equal(task, "params")) {
            cover_params(root, dev);
        } else if (separator) {
            *separator = '\0';
            replace_node(dev, task, separator + strlen("::"));
        }
    }
}

void finish_created(int pid, const struct strings *tasks)
{
    pid_t child = fork(); /* since this process is to become the runtime */
    if (child == 0) {
        finish(pid, NULL, tasks->items, tasks->count);
        _exit(0);
    }
    wait_for(child, NULL);
}

void finish_as_hook(const struct strings *operands)
{
    int pid = pid_given_to_hook();
    if (pid <= 0 || !operands->count)
        fail("finish-gpu is a hook of ociwrap's own, and needs a container's state as its input");
    finish(pid, has_hosts_root(pid) ? operands->items[0] : NULL, operands->items + 1,
           operands->count - 1);
}
