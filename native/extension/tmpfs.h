/* Sets the size of the tmpfs that is mounted at `path`, and nothing else about it.
 * Returns 0, or minus errno: EINVAL when `path` is no mount point of a tmpfs. */
int ociwrap_resize_tmpfs(const char *path, unsigned long long bytes);
