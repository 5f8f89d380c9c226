/* Errors go to stderr, which podman shows, and to --log, which containerd shows. */
#ifndef OCIWRAP_REPORT_H
#define OCIWRAP_REPORT_H

void report_setup(const char *log_path, const char *log_format, int failure_status);
void report_failures_with(int failure_status);

/* These two take a line that is already safe to print. A warning goes to --log alone. */
void report_warning(const char *message);
_Noreturn void report_refusal(const char *message);

/* For text of any origin: everything but printable ASCII is escaped. */
_Noreturn void fail(const char *message);

#endif
