import { checkAccess, flagsOf } from './access.js'
import { AccessFlag, type QueuePairHandle, type RegionHandle, verbs, type WindowHandle } from './base/bindings.js'
import { keepsWindowBounds } from './base/soft-roce.js'
import { requestsOf, type VerbsCompletionQueue } from './completion-queue.js'
import { handleOf, Lifetime, lifetimeOf, type VerbsObject } from './lifetime.js'
import { pinnedSpanOf, WindowRegion } from './memory-region.js'
import { attributesOf } from './parent-context.js'
import type { VerbsProtectionDomain } from './protection-domain.js'
import type { MemoryAccess, MemoryRegion } from './types/objects.js'
import type { Verb } from './verb.js'
import { checkRight, diagnoseFullQueue, type Part } from './work-request.js'

type OwningQueuePair = VerbsObject<QueuePairHandle> & {
  readonly protectionDomain: VerbsProtectionDomain
  readonly sendCompletions: VerbsCompletionQueue
}

/** The only flags that a bind takes. */
const remoteFlags = AccessFlag.remoteRead | AccessFlag.remoteWrite | AccessFlag.remoteAtomic

export async function bindWindow(
  verb: Verb,
  queuePair: OwningQueuePair,
  part: Part,
  access: MemoryAccess,
): Promise<MemoryRegion> {
  const { protectionDomain } = queuePair
  const { context } = protectionDomain
  const { device, limits } = context
  if (!limits.windows) {
    const remedy = 'Register the part in a protection domain that only this queue pair uses'
    throw verb.error('ENOTSUP', `${device.name} has no memory windows`, remedy)
  }
  const rights = checkAccess(verb, access)
  if (rights.bindWindows) throw verb.error('EINVAL', 'a window cannot hold windows', 'Leave bindWindows out')
  checkRight(verb, part, 'bindWindows')
  if (rights.localWrite || rights.remoteWrite || rights.remoteAtomic) checkRight(verb, part, 'localWrite')

  const { region, offset, length } = part
  if (length === 0) throw verb.error('EINVAL', 'the part is empty', 'Bind at least one byte')
  const requests = requestsOf(queuePair.sendCompletions)
  const ticket = requests.nextTicket(verb)
  const parent = handleOf(queuePair, verb)
  const exact = keepsWindowBounds(attributesOf(context)) ? undefined : registerExactly(verb, queuePair, part)
  const backing = exact ?? lifetimeOf(region)
  let lifetime: Lifetime<WindowHandle> | undefined
  try {
    const { handle: window, kernelHandle } = verb.call(() => verbs().createWindow(parent))
    lifetime = new Lifetime(window, exact?.close.bind(exact))
    const flags = flagsOf(rights) & remoteFlags
    const post = () => verbs().postBind(window, ticket, backing.handle, exact ? 0 : offset, length, flags)
    const rkey = verb.call(post, diagnoseFullQueue)
    const status = await new Promise<string>((settle, fail) => {
      requests.add(ticket, { queuePair, region, operation: 'bind', settle, fail })
    })
    // Either may have closed meanwhile, and the window with it.
    handleOf(queuePair, verb)
    handleOf(region, verb)
    if (status !== 'SUCCESS') throw verb.error('EIO', `the request completed with ${status}`, 'Connect again')
    const addr = region.addr + BigInt(offset)
    const description = {
      protectionDomain,
      addr,
      length,
      handle: kernelHandle,
      lkey: region.lkey,
      rkey,
      access: rights,
    }
    return new WindowRegion(lifetime, description, [queuePair, region])
  } catch (error) {
    lifetime?.close()
    exact?.close()
    throw error
  }
}

/** A region of just the part, for a device that would let the peer reach the whole of a window's region. */
function registerExactly(
  verb: Verb,
  queuePair: OwningQueuePair,
  { region, offset, length }: Part,
): Lifetime<RegionHandle> {
  const domain = handleOf(queuePair.protectionDomain, verb)
  const flags = flagsOf(region.access) & ~remoteFlags
  const handle = verb.call(() => pinnedSpanOf(region).registerPart(domain, offset, length, flags))
  verbs().addParent(handle, lifetimeOf(region).handle)
  return new Lifetime(handle)
}
