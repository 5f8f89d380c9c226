#include "served.h"

#include "util.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Only a worker that is stopped takes this long to greet, and it then delays one call. */
enum { GREETING_MILLISECONDS = 100, FIRST_FREE_DESCRIPTOR = 3 };

enum greeting { READY, BUSY, DECLINED };

static bool is_roots(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == 0;
}

/* Nothing is sent before the greeting, so a worker that wakes too late has no call to answer. */
static enum greeting greet(int connection, int directory, int slot)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%d", directory, slot);
    if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0)
        return errno == ECONNREFUSED || errno == EAGAIN ? BUSY : DECLINED;
    char word;
    if (!is_roots(connection)
        || poll(&(struct pollfd){connection, POLLIN, 0}, 1, GREETING_MILLISECONDS) != 1)
        return DECLINED;
    if (recv(connection, &word, 1, 0) != 1)
        return BUSY; /* another call came first */
    return word == 'y' ? READY : DECLINED;
}

/* One message: the variables, an empty field and the arguments, with our standard input. */
static bool send_call(int connection, char *const *variables, char *const *arguments)
{
    struct strings fields = {0};
    append_all(&fields, variables);
    append(&fields, "");
    append_all(&fields, arguments);
    struct iovec *parts = grow(NULL, fields.count * sizeof *parts);
    for (size_t i = 0; i < fields.count; i++)
        parts[i] = (struct iovec){fields.items[i], strlen(fields.items[i]) + 1};

    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {{.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &(int){STDIN_FILENO}, sizeof(int));
    struct msghdr message = {
        .msg_iov = parts, .msg_iovlen = fields.count,
        .msg_control = &control, .msg_controllen = sizeof control,
    };
    return sendmsg(connection, &message, MSG_NOSIGNAL) > 0;
}

/* It waits as it would for a child. The connection ends only once the worker can do no more. */
static const char *receive_reply(int connection, size_t *size)
{
    while (poll(&(struct pollfd){connection, POLLIN, 0}, 1, -1) != 1)
        continue;
    ssize_t length = recv(connection, NULL, 0, MSG_PEEK | MSG_TRUNC);
    if (length <= 0)
        return NULL;
    char *reply = grow(NULL, (size_t)length + 1);
    reply[length] = '\0';
    *size = (size_t)length;
    return recv(connection, reply, *size, 0) == length ? reply : NULL;
}

const char *ask_served(const char *state_directory, char *const *variables, char *const *arguments,
                       size_t *size)
{
    if (!state_directory || geteuid() != 0)
        return NULL;
    int directory = open(format("%s/serve", state_directory), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return NULL;
    /* With a lower number, the caller has closed a standard descriptor, which a path may name. */
    struct stat status;
    bool is_usable = directory >= FIRST_FREE_DESCRIPTOR && fstat(directory, &status) == 0
        && status.st_uid == 0 && !(status.st_mode & (S_IWGRP | S_IWOTH));

    const char *reply = NULL;
    enum greeting greeting = is_usable ? BUSY : DECLINED;
    for (int slot = 0; greeting == BUSY; slot++) {
        int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        greeting = connection < 0 ? DECLINED : greet(connection, directory, slot);
        if (greeting == READY && send_call(connection, variables, arguments))
            reply = receive_reply(connection, size);
        close(connection);
    }
    close(directory);
    return reply;
}
