import { type Frame, FrameType, RpcError, toRpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { ConnectOptions } from '../api/endpoints.js'
import { exposeRegions, isRegionNames, type RegionNames } from '../memory/expose.js'
import { checkMetadataSize, copyMetadata } from '../messages/metadata.js'
import { maxWindowBytes } from '../messages/sender.js'
import { forkContext } from '../support/callbacks.js'
import { isMeantForPeer } from '../support/nested-errors.js'
import { encodeFields, encodeUserFields, Fields, readMetadata } from '../wire/fields.js'
import type { Authenticator } from './authenticator.js'
import { type Health, readHealth } from './health.js'
import type { Session } from './session.js'

/**
 * The dialling end: hello, the server's grants and welcome, then its own grants and ready. If it may be sent on to
 * another worker, and is, it returns that offer instead.
 */
export async function greet(
  session: Session,
  credentials: ConnectOptions['credentials'],
  mayBeSentOn: boolean,
): Promise<Fields | undefined> {
  const { handshakeInbox, outbox } = session
  handshakeInbox.trust()
  handshakeInbox.expectCalls()
  const given = await handshakeInbox.unlessClosed(obtain(session, credentials))
  const hello = { ...termsOf(session), credentials: given, ...(mayBeSentOn && { followsOffer: true }) }
  outbox.post(FrameType.hello, 0, encodeUserFields(hello))
  const answer = await handshakeInbox.take(FrameType.welcome, ...(mayBeSentOn ? [FrameType.offer] : []))
  const welcome = Fields.of(answer)
  if (answer.type === FrameType.offer) return welcome
  adoptTerms(session, welcome)
  nameRegions(session, welcome)
  session.health = readHealth(welcome)
  session.peerIsWorker = saysWorker(welcome)
  const regions = await handshakeInbox.unlessClosed(expose(session))
  outbox.post(FrameType.ready, 0, encodeFields({ regions }))
  return undefined
}

/** Whether a welcome or an offer comes from a worker of a cluster. */
export function saysWorker(fields: Fields): boolean {
  return isSet(fields, 'worker')
}

export function followsRedirects(hello: Frame): boolean {
  return isSet(Fields.of(hello), 'followsOffer')
}

function isSet(fields: Fields, key: string): boolean {
  return fields.has(key) && fields.get(key, (value) => typeof value === 'boolean')
}

/** The listening end, up to its welcome. Nothing is granted or told before `authenticate` has accepted the client. */
export async function admit(
  session: Session,
  frame: Frame,
  authenticator: Authenticator | undefined,
): Promise<RegionNames> {
  const { handshakeInbox } = session
  const credentials = readHello(session, frame)
  if (authenticator !== undefined) {
    session.auth = await handshakeInbox.unlessClosed(authenticator.check(credentials, session.peer))
  }
  handshakeInbox.trust()
  return handshakeInbox.unlessClosed(expose(session).catch((err) => Promise.reject(failedToExpose(session, err))))
}

/** Returns the credentials. A stranger's other fields must not stay in the heap while `authenticate` runs. */
function readHello(session: Session, frame: Frame): Metadata {
  const hello = Fields.of(frame)
  adoptTerms(session, hello)
  const credentials = readMetadata(hello, 'credentials')
  checkSize(session, credentials)
  return credentials
}

/** The rest of the listening end. The welcome is sent before this returns. */
export async function welcome(
  session: Session,
  regions: RegionNames,
  state: Health & { worker?: true },
): Promise<void> {
  session.handshakeInbox.expectCalls()
  session.outbox.post(FrameType.welcome, 0, encodeFields({ ...termsOf(session), ...state, regions }))
  nameRegions(session, Fields.of(await session.handshakeInbox.take(FrameType.ready)))
}

/** Takes the handshake's place, at once, for two ends in one thread. */
export function agreeInProcess(first: Session, second: Session): void {
  adoptTerms(first, new Fields(termsOf(second)))
  adoptTerms(second, new Fields(termsOf(first)))
  for (const { handshakeInbox } of [first, second]) handshakeInbox.expectCalls()
}

function termsOf({ settings }: Session): Record<string, number> {
  const { maxMessageBytes, maxMetadataBytes, maxDepth, streamWindowBytes } = settings
  return { maxMessageBytes, maxMetadataBytes, maxDepth, streamWindowBytes }
}

function adoptTerms(session: Session, theirs: Fields): void {
  const { settings, outbox, source } = session
  outbox.maxMessageBytes = Math.min(settings.maxMessageBytes, theirs.integer('maxMessageBytes', 1))
  outbox.maxDepth = Math.min(settings.maxDepth, theirs.integer('maxDepth', 1))
  source.maxDepth = settings.maxDepth
  outbox.maxMetadataBytes = Math.min(settings.maxMetadataBytes, theirs.integer('maxMetadataBytes', 1))
  session.peerWindowBytes = theirs.integer('streamWindowBytes', 1, maxWindowBytes)
}

function expose({ grants, settings }: Session): Promise<RegionNames> {
  return forkContext().runInAsyncScope(() => exposeRegions(grants, settings.expose))
}

function checkSize({ settings }: Session, credentials: Metadata): void {
  checkMetadataSize(encodeUserFields(credentials).byteLength, settings.maxMetadataBytes, 'The set of credentials')
}

function nameRegions(session: Session, fields: Fields): void {
  for (const [name, id] of fields.get('regions', isRegionNames)) session.peerGrants.nameExposed(name, id)
}

async function obtain(session: Session, source: ConnectOptions['credentials']): Promise<Metadata> {
  let given: unknown
  try {
    given = typeof source === 'function' ? await forkContext().runInAsyncScope(source) : (source ?? {})
  } catch (thrown) {
    throw toRpcError(thrown, 'UNAUTHENTICATED', 'The credentials function threw')
  }
  const credentials = copyMetadata(given, 'The credentials')
  checkSize(session, credentials)
  return credentials
}

function failedToExpose(session: Session, err: unknown): RpcError {
  if (!session.isClosed) session.logger.error({ peer: session.address, err }, 'Cannot expose the regions to a client.')
  return isMeantForPeer(err) ? err : new RpcError('INTERNAL', 'It cannot expose its regions. Its log has the cause.')
}
