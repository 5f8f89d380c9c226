#include "admitted.h"

#include "util.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_LIST = 1 << 20 };

/* The whole of a regular file, or NULL. It closes the descriptor. */
static const char *read_whole(int fd, size_t *size)
{
    struct stat file;
    if (fd < 0)
        return NULL;
    bool fits = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size <= LARGEST_LIST;
    const char *data = fits ? read_start(fd, (size_t)file.st_size + 1, size) : NULL;
    close(fd);
    return data && *size == (size_t)file.st_size ? data : NULL;
}

/* The list is the record's stamp and then each file, all ended by NUL, which JSON never holds. */
bool is_admitted(const struct state *state, const char *id, const char *process_path)
{
    struct stat file;
    size_t list_size, size;
    const char *record = record_path(state, id);
    /* Opening a FIFO would wake its writer. */
    if (!record || !process_path || stat(process_path, &file) != 0 || !S_ISREG(file.st_mode))
        return false;
    const char *path = format("%s.admitted/%s", state->records, id);
    const char *list = read_whole(open_private(path, O_RDONLY), &list_size);
    if (!list || !equal(list, file_stamp(record)))
        return false;
    const char *process = read_whole(open(process_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), &size);
    if (!process || !size || strlen(process) != size)
        return false;
    for (const char *entry = list + strlen(list) + 1; entry < list + list_size; entry += strlen(entry) + 1)
        if (equal(entry, process) && entry + size < list + list_size)
            return true;
    return false;
}
