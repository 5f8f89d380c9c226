/* What a GPU container needs and no spec can say. nvidia/finishing.py asks for it. */
#ifndef OCIWRAP_FINISH_H
#define OCIWRAP_FINISH_H

#include "util.h"

/* As a createRuntime hook, which gets the container's state on standard input. The first operand is
 * the container's root on the host. Each other is "params" or TARGET::LINK. A task that cannot be
 * done is left out, since the container works without it. */
void finish_gpu(const struct strings *operands);

#endif
