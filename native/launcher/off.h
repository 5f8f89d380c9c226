/* The node's off switch. Nothing here runs Python, and nothing fails for the state directory.
 * policy/switch.py reads the same file. */
#ifndef OCIWRAP_OFF_H
#define OCIWRAP_OFF_H

#include "state.h"

#define OFF_FILE "/etc/ociwrap/off"

bool is_switched_off(void);

/* Notes only the runtime of a new container, so that `kill` and `delete` still reach that one when
 * the node is on again and the policy names another. `root` is from --root, or NULL. */
void record_unjudged(const struct state *state, const char *root, const char *id,
                     const char *runtime);

/* Left in place, they would be made at a later `exec`, on a container that has long been running. */
void drop_start_checks(const struct state *state, const char *id);

#endif
