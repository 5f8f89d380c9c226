/* Takes the runtime's place, and prints what it inherited. A script would change some of that. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

int main(int argc, char **argv)
{
    for (int i = 0; i < argc; i++)
        printf("argv %s%c", argv[i], 0);
    for (char **entry = environ; *entry; entry++)
        printf("env %s%c", *entry, 0);
    for (int fd = 0; fd < 64; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("fd %d%c", fd, 0);
    printf("pid %d%c", getpid(), 0);

    char line[4096];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "Umask", 5) || (!strncmp(line, "Sig", 3) && line[3] != 'Q'))
            printf("status %s%c", line, 0);
    while (fgets(line, sizeof line, stdin))
        printf("stdin %s%c", line, 0);
    return 0;
}
