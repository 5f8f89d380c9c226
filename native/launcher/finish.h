/* What a GPU container needs and no spec can say. nvidia/finishing.py asks for it. */
#ifndef OCIWRAP_FINISH_H
#define OCIWRAP_FINISH_H

#include "util.h"

/* Each task is "params" or TARGET::LINK. One that cannot be done is left out, since the container
 * works without it. */

/* Before `start`, for the container of this process. */
void finish_created(int pid, const struct strings *tasks);

/* As a createRuntime hook, which gets the container's state on standard input. The first operand is
 * the container's root on the host, and the others are the tasks. */
void finish_as_hook(const struct strings *operands);

#endif
