#!/busybox sh
# shellcheck shell=dash disable=SC2154
# The first process of a guest. The kernel's command line gives it $script.
# The order in which they need each other differs from kernel to kernel.
for _ in 1 2 3 4; do for module in /*.ko*; do /busybox insmod "$module" 2>/dev/null; done; done
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root "/touba/$script"
