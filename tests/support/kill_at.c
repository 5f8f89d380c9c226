/* kill_at N PROGRAM...   runs a program and its children, and kills the one that makes the Nth
 * system call among them, before that call takes effect. Ends with the count on stderr. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    long fatal = argc > 2 ? atol(argv[1]) : 0, count = 0;
    int status;
    pid_t pid = fork();
    if (pid == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(argv[2], argv + 2);
        _exit(127);
    }
    waitpid(pid, &status, 0);
    ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC);
    ptrace(PTRACE_SYSCALL, pid, 0, 0);
    while ((pid = waitpid(-1, &status, __WALL)) > 0) {
        unsigned char stop = 0; /* the first byte of the kernel's description: 1 on entry */
        if (!WIFSTOPPED(status))
            continue;
        if (WSTOPSIG(status) == (SIGTRAP | 0x80))
            ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof stop, &stop);
        if (stop == 1 && ++count == fatal)
            kill(pid, SIGKILL);
        else
            ptrace(PTRACE_SYSCALL, pid, 0, 0);
    }
    return fprintf(stderr, "\n%ld", count) < 0;
}
