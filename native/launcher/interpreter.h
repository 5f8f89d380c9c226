/* A wheel cannot know its interpreter, but installers write it into the shebang of its scripts. */
#ifndef OCIWRAP_INTERPRETER_H
#define OCIWRAP_INTERPRETER_H

/* The interpreter that the script names; NULL with errno set when it cannot be told. */
const char *interpreter_of(const char *script);

#endif
