import { join } from 'node:path'

// The kernel patches its own code as it boots. A second emulated processor can run a stale translation of that code
// and panic on int3, so the others stay offline until guest/init.sh starts them.
const KERNEL_ARGUMENTS = 'console=ttyS0 quiet panic=-1 mitigations=off nokaslr tsc=reliable no_timer_check maxcpus=1'

/**
 * @typedef {object} Machine
 * @property {string} kernel
 * @property {string} initramfs
 * @property {string} folder Holds the guest's settings, and receives its console.
 * @property {number} cpus
 * @property {number} memoryMiB
 * @property {number} numaNodes
 * @property {string[]} shares
 * @property {Cable[]} cables
 *
 * @typedef {{ socket: string, end: 1 | 2 }} Cable End 1 listens on the socket, and end 2 connects to it.
 */

// V8 takes a protection key, and QEMU empties its translation caches whenever the key register changes: at every switch
// between Node and Soft-RoCE's kernel threads. A fifth level of page tables makes each refill longer.
const CPU = 'max,pku=off,la57=off'

/**
 * The guest gets no network card but its cables to its twin, so it has no route out.
 * @param {Machine} machine
 */
export function qemuArguments(machine) {
  const { kernel, initramfs, folder, cpus, memoryMiB, shares, cables } = machine
  return [
    ['-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-nic', 'none'],
    ['-accel', 'tcg,thread=multi', '-cpu', CPU, '-smp', `${cpus},sockets=${cpus}`, '-m', `${memoryMiB}`],
    ['-kernel', kernel, '-initrd', initramfs, '-append', KERNEL_ARGUMENTS],
    ['-chardev', `file,id=console,path=${escapeCommas(join(folder, 'console.log'))}`, '-serial', 'chardev:console'],
    ['-chardev', 'stdio,id=agent,signal=off', '-device', 'virtio-serial-pci,max_ports=2'],
    ['-device', 'virtserialport,chardev=agent,nr=1'],
    share('host', '/', 'on'),
    share('settings', folder, 'on'),
    ...shares.map((path, index) => share(`share${index}`, path, 'off')),
    numaNodes(machine),
    ...cables.map(cableEnd),
  ].flat()
}

/**
 * @param {string} tag
 * @param {string} path
 * @param {'on' | 'off'} readonly
 */
function share(tag, path, readonly) {
  const options = `security_model=none,multidevs=remap,readonly=${readonly}`
  return ['-virtfs', `local,mount_tag=${tag},path=${escapeCommas(path)},${options}`]
}

/** @param {Machine} machine */
function numaNodes({ numaNodes: count, cpus, memoryMiB }) {
  if (count === 1) return []
  const cpusEach = cpus / count
  return Array.from({ length: count }, (_, node) => [
    ['-object', `memory-backend-ram,id=ram${node},size=${memoryMiB / count}M`],
    ['-numa', `node,memdev=ram${node},cpus=${node * cpusEach}-${(node + 1) * cpusEach - 1}`],
  ]).flat(2)
}

/**
 * @param {Cable} cable
 * @param {number} index
 */
function cableEnd({ socket, end }, index) {
  return [
    [
      '-netdev',
      `stream,id=cable${index},server=${end === 1 ? 'on' : 'off'},addr.type=unix,addr.path=${escapeCommas(socket)}`,
    ],
    ['-device', `virtio-net-pci,netdev=cable${index},mac=52:54:00:00:0${index}:0${end},romfile=`],
  ].flat()
}

/** @param {string} value */
function escapeCommas(value) {
  return value.replaceAll(',', ',,')
}
