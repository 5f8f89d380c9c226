/* Opens `path` as if `root_fd` were the root directory: no link or ".." can lead out of it.
 * With `on_one_mount` it also stays on the mount of `root_fd`.
 * Returns a close-on-exec descriptor, or minus errno. */
int ociwrap_open_in_root(int root_fd, const char *path, int flags, int on_one_mount);
