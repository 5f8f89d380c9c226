#include "mounts.h"

#include <stdio.h>
#include <string.h>

struct mount {
    const char *filesystem, *root, *point;
    bool is_read_only;
    bool is_taken;
    char *label;
};

struct mounts {
    struct mount *items;
    size_t count;
};

static const char *next_word(char **line)
{
    const char *word = strsep(line, " ");
    return word ? word : "";
}

/* A file that was replaced after it was bound is still the file that was bound. */
static const char *without_deleted(const char *path)
{
    const char *mark = strstr(path, "//deleted");
    return mark ? format("%.*s", (int)(mark - path), path) : path;
}

static void add_mount(struct mounts *mounts, char *line)
{
    struct mount mount = {0};
    mount.filesystem = next_word(&line);
    mount.root = without_deleted(next_word(&line));
    mount.point = without_deleted(next_word(&line));
    mount.is_read_only = starts_with(next_word(&line), "ro");
    mount.label = line ? line : format("mounts");
    mounts->items = grow(mounts->items, (mounts->count + 1) * sizeof mount);
    mounts->items[mounts->count++] = mount;
}

static bool take(struct mounts *found, const struct mount *wanted, const char *point)
{
    bool is_any = equal(wanted->filesystem, "*");
    for (size_t i = 0; i < found->count; i++) {
        struct mount *one = &found->items[i];
        if (one->is_taken || !equal(one->point, point) || (wanted->is_read_only && !one->is_read_only))
            continue;
        if (is_any || (equal(one->filesystem, wanted->filesystem) && equal(one->root, wanted->root)))
            return one->is_taken = true;
    }
    return false;
}

/* The most exacting lines choose first, or a looser one could take the row that they need. */
enum turn { READ_ONLY, NAMED, ANY };

static enum turn turn_of(const struct mount *wanted)
{
    if (equal(wanted->filesystem, "*"))
        return ANY;
    return wanted->is_read_only ? READ_ONLY : NAMED;
}

char *first_missing_mount(const struct strings *expected, char *table, const char *root)
{
    struct mounts found = {0}, wanted = {0};
    for (char *line; (line = strsep(&table, "\n")) && *line;) {
        next_word(&line); /* its id */
        next_word(&line); /* its parent's */
        add_mount(&found, line);
    }
    for (size_t i = 0; i < expected->count; i++)
        add_mount(&wanted, expected->items[i]);
    for (enum turn turn = READ_ONLY; turn <= ANY; turn++) {
        for (size_t i = 0; i < wanted.count; i++) {
            const struct mount *one = &wanted.items[i];
            bool is_top = *root && equal(one->point, "/");
            if (turn_of(one) == turn && !take(&found, one, is_top ? root : format("%s%s", root, one->point)))
                return one->label;
        }
    }
    return NULL;
}

char *unescape(char *path)
{
    char *end = path;
    for (const char *at = path; *at; at++) {
        unsigned byte = (unsigned char)*at;
        if (byte == '\\' && strlen(at) >= 4 && sscanf(at + 1, "%3o", &byte) == 1)
            at += 3;
        *end++ = (char)byte;
    }
    *end = '\0';
    return path;
}
