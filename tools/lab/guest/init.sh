#!/busybox sh
# The guest's first process: lays a scratch layer over the host's files, adds the RDMA device and starts the agent.
# If it fails the kernel panics, QEMU exits, and the host shows the console.
set -e
/busybox mkdir -p /bin /proc /sys /dev /host /scratch /guest /settings
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev

load() {
  while read -r module; do
    [ -d "/sys/module/${module//-/_}" ] || insmod "/modules/$module.ko" || echo "Did not load $module"
  done <"/modules/$1"
}

mount_share() {
  mkdir -p "$2"
  mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

load base
mount_share settings /settings ro
. /settings/settings.sh

mount_share host /host ro,cache=loose
mount -t tmpfs -o mode=755 tmpfs /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /guest
for folder in proc sys dev; do mount --bind "/$folder" "/guest/$folder"; done
mkdir -p /dev/shm /dev/pts
mount -t tmpfs tmpfs /guest/dev/shm
mount -t devpts devpts /guest/dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

# settings.sh leaves the writable folders in the positional parameters.
index=0
for folder; do
  mount_share "share$index" "/guest$folder" cache=mmap
  index=$((index + 1))
done

for cpu in /sys/devices/system/cpu/cpu[1-9]*; do
  [ ! -e "$cpu/online" ] || echo 1 >"$cpu/online"
done

hostname localhost
ip link set lo up
load "$driver"
[ -z "$driver_module" ] || insmod "/guest$driver_module"
[ "$cables" = 0 ] || load cable

host() { chroot /guest /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@" </dev/null; }

while read -r device interface address shaping; do
  [ "$cables" != 0 ] || ip link add "$interface" type dummy
  ip address add "$address/24" dev "$interface"
  ip link set "$interface" up
  # The qdisc comes before the device, because Soft-RoCE does not survive the packets that its addition refuses.
  [ -z "$shaping" ] || host tc qdisc add dev "$interface" root netem $shaping
  host rdma link add "$device" type "$driver" netdev "$interface"
done </settings/cards

# A virtio port can be opened only once.
exec 3<>"$(echo /dev/vport*p1)"
chroot /guest "$node" "$agent" <&3 >&3 3>&-
poweroff -f
