# Sourced by init.sh and guest_files/root.sh. The tests bring their own engines, runtimes and
# NVIDIA toolkit, and must get the same results on a machine that has its own.

PROGRAM_DIRECTORIES="bin sbin usr/bin usr/sbin usr/local/bin usr/local/sbin"

# hide_container_software ROOT    ROOT's /etc and program directories are throwaway overlays
hide_container_software() (
    cd "$1"
    for directory in $PROGRAM_DIRECTORIES; do
        [ -L $directory ] || [ ! -d $directory ] || (
            cd $directory
            rm -rf ociwrap* containerd* ctr docker* crio* crictl pinns podman* conmon runc crun criu \
                kube* k3s* k0s rke2* nodeadm nvidia-container-* nvidia-ctk nvidia-cdi-hook apparmor_parser
        )
    done
    cd etc
    rm -rf ociwrap containerd docker crio containers cni cdi nri kubernetes rancher k0s eks \
        nvidia-container-runtime systemd/system/k0s*
    cd ..
    # These may be large, or outside the overlays.
    for directory in home/kubernetes snap/microk8s var/snap opt/cni opt/nri opt/containerd; do
        [ ! -d $directory ] || mount -n -t tmpfs -o mode=755 tmpfs $directory
    done
)
