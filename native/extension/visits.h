/* Work that takes a child process, which enters a container's cgroup or mount namespace and exits.
 * Each call returns 0, or minus errno. */

struct ociwrap_device {
    unsigned mode; /* S_IFCHR or S_IFBLK */
    unsigned major, minor;
    int access; /* filled in: R_OK and W_OK, as far as the cgroup allows them */
};

/* Asks the kernel what the cgroup of `procs_fd`, its cgroup.procs, allows. No device is opened. */
int ociwrap_probe_devices(int procs_fd, struct ociwrap_device *devices, int count);

/* Binds the host's node at `name` in a directory of the mount namespace `namespace_fd`. In a user
 * namespace a node that is made there cannot be opened. The mount point gets the given owner. */
int ociwrap_bind_node(const char *host_path, int namespace_fd, int directory_fd, const char *name,
                      unsigned uid, unsigned gid);

/* setns, which Python has only from 3.12. This one acts on the caller. */
int ociwrap_join_namespace(int namespace_fd);
