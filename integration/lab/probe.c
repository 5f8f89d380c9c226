/* Runs in a container, and says what it can reach.
 *   probe open r|w|rw PATH...   "ok", or the errno's name, for each path
 *   probe terminal DIR...       the same, for a new terminal of the devpts in each directory
 *   probe load NAME...          loads each library, with all that it depends on
 *   probe confine DIRS PROGRAM ARGUMENT...
 *                               runs a program that Landlock lets read only below DIRS, a list
 *                               with colons. Prints "no-landlock" where the kernel lacks it
 *   probe cuda                  loads libcuda.so.1 and asks for its version */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int try_opening(const char *mode, char **paths)
{
    int access = !strcmp(mode, "r") ? O_RDONLY : !strcmp(mode, "w") ? O_WRONLY : O_RDWR;
    for (; *paths; paths++)
        puts(open(*paths, access | O_NOCTTY | O_NONBLOCK) >= 0 ? "ok" : strerrorname_np(errno));
    return 0;
}

static int try_terminals(char **directories)
{
    for (char path[4096]; *directories; directories++) {
        unsigned number;
        snprintf(path, sizeof path, "%s/ptmx", *directories);
        int master = open(path, O_RDWR | O_NOCTTY);
        if (master < 0 || unlockpt(master) != 0 || ioctl(master, TIOCGPTN, &number) != 0) {
            puts(strerrorname_np(errno));
            continue;
        }
        snprintf(path, sizeof path, "%s/%u", *directories, number);
        try_opening("rw", (char *[]){path, NULL});
    }
    return 0;
}

static int try_cuda(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    int (*get_version)(int *) = library ? dlsym(library, "cuDriverGetVersion") : NULL;
    int version = 0;
    if (!get_version || get_version(&version) != 0) {
        puts(get_version ? "cuDriverGetVersion failed" : dlerror());
        return 1;
    }
    printf("libcuda.so.1 loaded, version %d\n", version);
    return 0;
}

static int run_confined(char *directories, char **command)
{
    struct landlock_ruleset_attr handled = {
        .handled_access_fs = LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
                             LANDLOCK_ACCESS_FS_READ_DIR,
    };
    int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (rules < 0) {
        puts("no-landlock");
        return 0;
    }
    for (char *path = strtok(directories, ":"); path; path = strtok(NULL, ":")) {
        struct landlock_path_beneath_attr rule = {
            .allowed_access = handled.handled_access_fs,
            .parent_fd = open(path, O_PATH | O_CLOEXEC),
        };
        if (rule.parent_fd >= 0)
            syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    }
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        syscall(SYS_landlock_restrict_self, rules, 0) == 0)
        execvp(command[0], command);
    perror(command[0]);
    return 1;
}

int main(int argc, char **argv)
{
    if (argc > 3 && !strcmp(argv[1], "open"))
        return try_opening(argv[2], argv + 3);
    if (argc > 1 && !strcmp(argv[1], "terminal"))
        return try_terminals(argv + 2);
    if (argc > 3 && !strcmp(argv[1], "confine"))
        return run_confined(argv[2], argv + 3);
    if (argc > 2 && !strcmp(argv[1], "load")) {
        for (int at = 2; at < argc; at++)
            puts(dlopen(argv[at], RTLD_NOW) ? "loaded" : dlerror());
        return 0;
    }
    return argc == 2 && !strcmp(argv[1], "cuda") ? try_cuda() : 2;
}
