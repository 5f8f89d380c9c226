#include "deny.h"

#include "util.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool closed_after(int fd, bool result)
{
    int failure = errno;
    close(fd);
    errno = failure;
    return result;
}

static bool deny_on_v1(const char *cgroup, unsigned major, unsigned minor)
{
    int fd = open(format("/sys/fs/cgroup/devices%s/devices.deny", cgroup), O_WRONLY | O_CLOEXEC);
    return fd >= 0 && closed_after(fd, dprintf(fd, "c %u:%u rw", major, minor) > 0);
}

#define LOAD(member) \
    {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, offsetof(struct bpf_cgroup_dev_ctx, member), 0}
#define SKIP(test, value, count) {BPF_JMP | (test) | BPF_K, BPF_REG_2, 0, (count), (int)(value)}
#define RESULT(value) {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, (value)}

/* Every program of a cgroup must allow a call, so one more takes access away. */
static int load_denial(unsigned major, unsigned minor)
{
    const struct bpf_insn program[] = {
        RESULT(1),
        LOAD(major),
        SKIP(BPF_JNE, major, 7),
        LOAD(minor),
        SKIP(BPF_JNE, minor, 5),
        LOAD(access_type), /* the access, above the type */
        SKIP(BPF_JEQ, BPF_DEVCG_ACC_MKNOD << 16 | BPF_DEVCG_DEV_CHAR, 3),
        {BPF_ALU64 | BPF_AND | BPF_K, BPF_REG_2, 0, 0, 0xffff},
        SKIP(BPF_JNE, BPF_DEVCG_DEV_CHAR, 1),
        RESULT(0),
        {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
    };
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof attributes);
    attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    attributes.insns = (uintptr_t)program;
    attributes.insn_cnt = sizeof program / sizeof *program;
    attributes.license = (uintptr_t)"";
    strcpy(attributes.prog_name, "ociwrap_deny");
    return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &attributes, sizeof attributes);
}

static bool deny_on_v2(const char *cgroup, unsigned major, unsigned minor)
{
    int directory = open(format("/sys/fs/cgroup%s", cgroup), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return false;
    int program = load_denial(major, minor);
    if (program < 0)
        return closed_after(directory, false);
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof attributes);
    attributes.target_fd = (unsigned)directory;
    attributes.attach_bpf_fd = (unsigned)program;
    attributes.attach_type = BPF_CGROUP_DEVICE;
    attributes.attach_flags = BPF_F_ALLOW_MULTI;
    bool is_attached = syscall(SYS_bpf, BPF_PROG_ATTACH, &attributes, sizeof attributes) == 0;
    return closed_after(directory, closed_after(program, is_attached));
}

static const char *cgroup_after(const char *table, const char *hierarchy)
{
    const char *found = strstr(table, hierarchy);
    const char *path = found ? found + strlen(hierarchy) : NULL;
    return path ? format("%.*s", (int)strcspn(path, "\n"), path) : NULL;
}

bool deny_device(int pid, const char *id, unsigned major, unsigned minor)
{
    const char *table = read_small_file(format("/proc/%d/cgroup", pid));
    if (!table)
        return false;
    const char *v1 = cgroup_after(table, ":devices:");
    if (v1 && strstr(v1, id))
        return deny_on_v1(v1, major, minor);
    const char *v2 = cgroup_after(table, "0::");
    return !v2 || !strstr(v2, id) || deny_on_v2(v2, major, minor);
}
