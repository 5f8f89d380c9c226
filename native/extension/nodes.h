/* Makes a device node with exactly this owner and mode, which includes the type. `name` is one part
 * of a path, and is never followed, even if it is swapped for a link meanwhile.
 * Returns 0, or minus errno; after a failure no node is left. */
int ociwrap_make_node(int directory_fd, const char *name, unsigned mode, unsigned major,
                      unsigned minor, unsigned uid, unsigned gid);

/* Removes `name` if it is a node of this type and these numbers. Returns 0, or minus errno:
 * ESTALE when it is something else. */
int ociwrap_remove_node(int directory_fd, const char *name, unsigned mode, unsigned major,
                        unsigned minor);
