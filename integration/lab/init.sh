#!/bin/sh
# Process 1 of a lab, already in new namespaces. The lab ends when standard input does.
#   init.sh WORK_DIR hide|show [MOUNT_POINT TYPE OPTIONS]...
# The second word is about this machine's container software. Then come the cgroup hierarchies.
set -eu
[ $$ = 1 ]
work=$1 software=$2
shift 2
. "${0%/*}/hide.sh"

overlay() {
    mkdir -p "/run/layers$1/upper" "/run/layers$1/work"
    mount -n -t overlay -o "lowerdir=$1,upperdir=/run/layers$1/upper,workdir=/run/layers$1/work" overlay "$1"
}

echo localhost >/proc/sys/kernel/hostname
ip link set lo up

# Daemons have fixed paths under these.
mount -n -t tmpfs -o mode=755 tmpfs /run
exec 4</var/tmp # which may hold the work directory
overlay /etc
overlay /var
mount -n --no-canonicalize --bind /proc/self/fd/4 /var/tmp
exec 4<&-
for directory in /var/lib /var/log; do
    mount -n -t tmpfs -o mode=755 tmpfs $directory
done
if [ "$software" = hide ]; then
    for directory in $PROGRAM_DIRECTORIES; do
        [ -L /$directory ] || [ ! -d /$directory ] || overlay /$directory
    done
    hide_container_software /
fi
rm -rf /etc/ociwrap
ln -s "$work/etc" /etc/ociwrap

# Mounted anew in the cgroup namespace, each hierarchy shows only the lab's own cgroup.
umount -n -R /sys/fs/cgroup
mount -n -t sysfs sysfs /sys
[ "$1" = /sys/fs/cgroup ] || mount -n -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
while [ $# -gt 0 ]; do
    mkdir -p "$1"
    mount -n -t "$2" -o "$3" "$2" "$1"
    shift 3
done
mount -n --make-rshared / # new peer groups: unshare has cut the ties to the host

exec 3<&0
cat <&3 >/dev/null &
echo ready
# While it waits, the shell reaps the orphans that runtimes leave.
wait $!
