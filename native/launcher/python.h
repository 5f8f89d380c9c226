/* Runs the Python half, isolated from the caller's environment. ociwrap/base/call.py is the other
 * end of this protocol. */
#ifndef OCIWRAP_PYTHON_H
#define OCIWRAP_PYTHON_H

#include "state.h"
#include "util.h"

struct python_call {
    const char *policy;  /* from --policy or $OCIWRAP_POLICY, or NULL */
    const char *handler; /* the NAME of ociwrap-NAME, or NULL */
    const char *root;    /* from --root, or NULL */
    struct state state;
};

/* Exactly one of runtime, refusal and crash is set. */
struct reply {
    const char *runtime;
    const char *refusal;
    const char *crash;
    bool is_failed_exec; /* the refusal is of an exec that the runtime could not have run either */
    struct strings warnings;
    struct strings flags; /* changes to the command line, for replace_option */
};

/* Asks a waiting Python, or else runs one as a child. Its own exec would leak an ignored SIGPIPE and
 * LC_CTYPE to the runtime. */
struct reply ask_python(const struct python_call *call, char *const *arguments);

/* Becomes Python, for ociwrap's own commands. */
_Noreturn void become_python(const struct python_call *call, char *const *arguments);

#endif
