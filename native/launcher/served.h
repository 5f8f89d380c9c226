/* Asks one of the interpreters that `ociwrap serve` keeps waiting. serve/worker.py is the other end. */
#ifndef OCIWRAP_SERVED_H
#define OCIWRAP_SERVED_H

#include <stddef.h>

/* The whole reply, or NULL if there is none: the call must then be judged by a Python of our own. */
const char *ask_served(const char *state_directory, char *const *variables, char *const *arguments,
                       size_t *size);

#endif
