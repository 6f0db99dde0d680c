// How the workers behind one address find each other: each keeps a shared-memory link to the one that holds the
// address. That link admits only this user, and tells either end when the other has gone.
import {
  type Address,
  builtins,
  formatAddress,
  type Link,
  type LinkListener,
  type LinkOptions,
  type ListenOptions,
  parseAddress,
} from '@rdma-rpc/core'
import { dialLink, listenLink } from '../links.js'
import { applicationName } from './worker.js'

/** The holder's list of the other workers. */
export class Roster {
  private readonly links = new Set<Link>()
  private readonly workers = new Map<Link, Address>()
  private listener: LinkListener | undefined = undefined
  private isClosed = false
  private turn = 0

  static async open(shared: Address, options: ListenOptions): Promise<Roster> {
    const roster = new Roster()
    const admit = () => ({ fill: (link: Link) => roster.add(link), giveUp() {} })
    roster.listener = await listenLink(rosterAddress(shared), { ...options, poll: 'event', admit })
    return roster
  }

  /** Each worker's own address in turn, and undefined for the holder's turn. */
  next(): Address | undefined {
    this.turn = (this.turn + 1) % (this.workers.size + 1)
    return [...this.workers.values()][this.turn]
  }

  async close(): Promise<void> {
    this.isClosed = true
    await this.listener?.close()
    await Promise.all([...this.links].map((link) => link.close(0)))
  }

  private add(link: Link): void {
    const drop = (): void => {
      this.links.delete(link)
      this.workers.delete(link)
      void link.close(0)
    }
    this.links.add(link)
    const onText = (text: string): void => {
      try {
        this.workers.set(link, parseAddress(text))
        send(link, text)
      } catch {
        drop()
      }
    }
    if (this.isClosed) drop()
    else receive(link, onText, drop)
  }
}

/** A worker's place on the holder's roster. */
export interface Membership {
  /** Settles when the holder has gone. */
  readonly ended: Promise<void>
  close(): Promise<void>
}

/** Resolves once the holder has listed `own`, and rejects if no worker of this cluster holds the address. */
export async function joinRoster(
  shared: Address,
  own: string,
  options: LinkOptions,
  signal: AbortSignal,
): Promise<Membership> {
  const link = await dialLink(rosterAddress(shared), { ...options, poll: 'event', signal })
  return new Promise((resolve, reject) => {
    const close = (): Promise<void> => link.close(0)
    const onAbort = (): void => void close().then(() => reject(signal.reason))
    signal.addEventListener('abort', onAbort)
    const ended: Promise<void> = new Promise((end) => {
      const onListed = (): void => {
        signal.removeEventListener('abort', onAbort)
        resolve({ ended, close })
      }
      receive(link, onListed, (error) => {
        signal.removeEventListener('abort', onAbort)
        reject(error)
        end()
      })
    })
    if (signal.aborted) onAbort()
    else send(link, own)
  })
}

/** The primary and the application's name keep two clusters apart, so that the second finds the address in use. */
function rosterAddress(shared: Address): Address {
  const key = `${formatAddress(shared)} ${applicationName()}`
  const digest = builtins.crypto.createHash('sha256').update(key).digest('hex')
  return { scheme: 'shm', name: `workers-${process.ppid}-${digest.slice(0, 32)}` }
}

function send(link: Link, text: string): void {
  const at = link.reserve(Buffer.byteLength(text))
  if (at < 0) return
  link.commit(at + link.sendMemory.bytes.write(text, at))
  link.flush()
}

function receive(link: Link, onText: (text: string) => void, onClose: (error: Error) => void): void {
  link.start({
    onBatch: ({ bytes }, start, end) => onText(bytes.toString('utf8', start, end)),
    onSegment() {},
    roomFor: () => undefined,
    onWritable() {},
    onClose,
  })
}
