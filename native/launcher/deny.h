/* Takes a character device out of a created container's cgroup. */
#ifndef OCIWRAP_DENY_H
#define OCIWRAP_DENY_H

#include <stdbool.h>

/* Returns false with errno set on failure. A container with no cgroup of its own is left alone. */
bool deny_device(int pid, const char *id, unsigned major, unsigned minor);

#endif
