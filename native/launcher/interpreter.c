#include "interpreter.h"

#include "util.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The first word of a shell command, without its quoting. */
static char *shell_word(const char *text)
{
    char *word = grow(NULL, strlen(text) + 1), *end = word, quote = '\0';
    for (; *text && (quote || *text != ' '); text++) {
        if (*text == quote)
            quote = '\0';
        else if (!quote && (*text == '\'' || *text == '"'))
            quote = *text;
        else if (!quote && *text == '\\' && text[1])
            *end++ = *++text;
        else
            *end++ = *text;
    }
    *end = '\0';
    return word;
}

/* For a path too long or odd for a shebang, installers write a shell line: '''exec' PYTHON ... */
static const char *from_shell_line(const char *script, const char *line)
{
    static const char exec[] = "'''exec' ";
    static const char beside[] = "\"$(dirname -- \"$(realpath -- \"$0\")\")\""; /* uv --relocatable */
    if (!line || !starts_with(line, exec))
        return NULL;
    line += strlen(exec);
    if (!starts_with(line, beside))
        return shell_word(line);
    int directory_length = (int)(strrchr(script, '/') - script);
    return format("%.*s%s", directory_length, script, shell_word(line + strlen(beside)));
}

/* pip leaves spaces in the path unquoted, and pipx appends " -E". */
static const char *from_shebang(char *line)
{
    char *space;
    while (access(line, F_OK) != 0 && (space = strrchr(line, ' ')) && space[1] == '-')
        *space = '\0';
    return line;
}

const char *interpreter_of(const char *script)
{
    char *text = read_small_file(script);
    if (!text)
        return NULL;
    char *first = strsep(&text, "\n");
    const char *interpreter = NULL;
    if (equal(first, "#!/bin/sh"))
        interpreter = from_shell_line(script, strsep(&text, "\n"));
    else if (starts_with(first, "#!"))
        interpreter = from_shebang(first + 2);
    if (interpreter && interpreter[0] == '/')
        return interpreter;
    errno = ENOEXEC;
    return NULL;
}
