/* Writes each value to the file of that name below `directory_fd`, in order, with one write each.
 * errors[i] gets 0 or the errno of that write. */
void ociwrap_write_files(int directory_fd, int count, char **names, char **values, int *errors);
