/* Notices a runtime that leads back to ociwrap through a script or another wrapper.
 *
 * The runtime must get our environment and descriptors unchanged, so neither can carry a mark.
 * Each call notes its process in a fixed-size table instead. The same call arriving again in that
 * process, or below it, is a loop. */
#ifndef OCIWRAP_LOOP_H
#define OCIWRAP_LOOP_H

#include <stdbool.h>

bool call_came_back(const char *state_directory, const char *call);

#endif
