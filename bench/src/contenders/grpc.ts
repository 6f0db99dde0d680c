import { once } from 'node:events'
import { promisify } from 'node:util'
import {
  Client,
  credentials,
  type handleServerStreamingCall,
  type handleUnaryCall,
  type MethodDefinition,
  Server,
  ServerCredentials,
} from '@grpc/grpc-js'
import { createWorker, type JobKind } from '../load/jobs.js'
import { asBytes, digest, type Entry, entry } from '../load/payloads.js'
import type { Contender } from './contender.js'
import { joinHostPort } from './host-port.js'
import { msgpack } from './msgpack.js'

/** Bookkeeping that the benchmark does not need is off, and the windows are wide enough for bulk data. */
export const options = {
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
  'grpc.enable_http_proxy': 0,
  'grpc.use_local_subchannel_pool': 1,
  'grpc.max_receive_message_length': -1,
  'grpc-node.flow_control_window': 16 * 2 ** 20,
  'grpc-node.max_session_memory': 1024,
}

function define<In, Out>(name: string, changes: Partial<MethodDefinition<In, Out>> = {}): MethodDefinition<In, Out> {
  return {
    path: `/bench.Bench/${name}`,
    requestStream: false,
    responseStream: false,
    requestSerialize: (message) => msgpack.pack(message),
    requestDeserialize: (bytes) => msgpack.unpack(bytes),
    responseSerialize: (message) => msgpack.pack(message),
    responseDeserialize: (bytes) => msgpack.unpack(bytes),
    ...changes,
  }
}

const methods = {
  echo: define<Entry, Entry>('Echo'),
  job: define<JobKind, true>('Job'),
  upload: define<Buffer, number>('Upload', { requestSerialize: (raw) => raw, requestDeserialize: (raw) => raw }),
  infer: define<Buffer, Buffer>('Infer', { requestSerialize: (raw) => raw, responseDeserialize: (raw) => raw }),
  ownRate: define<number, number>('OwnRate'),
  entries: define<number, Entry>('Entries', { responseStream: true }),
}

const echo: handleUnaryCall<Entry, Entry> = (call, reply) => reply(null, call.request)
const work = createWorker()
const job: handleUnaryCall<JobKind, true> = async (call, reply) => {
  await work(call.request, () => !call.cancelled && Date.now() < Number(call.getDeadline()))
  reply(null, true)
}
const upload: handleUnaryCall<Buffer, number> = (call, reply) => reply(null, digest(call.request))
const entries: handleServerStreamingCall<number, Entry> = async (call) => {
  for (let index = 0; index < call.request; index++) if (!call.write(entry(index))) await once(call, 'drain')
  call.end()
}

export const grpc: Contender = {
  async serve(host) {
    const server = new Server(options)
    server.addService(methods, { echo, job, upload, entries })
    const port = await promisify(server.bindAsync.bind(server))(
      joinHostPort(host, 0),
      ServerCredentials.createInsecure(),
    )
    return { address: joinHostPort(host, port) }
  },

  async connect(address) {
    const client = new Client(address, credentials.createInsecure(), options)
    await promisify(client.waitForReady.bind(client))(Date.now() + 60_000)
    const call = <In, Out>(method: MethodDefinition<In, Out>, argument: In, deadline = Infinity) =>
      new Promise<Out>((resolve, reject) => {
        client.makeUnaryRequest(
          method.path,
          method.requestSerialize,
          method.responseDeserialize,
          argument,
          { deadline },
          (error, out) => (error ? reject(error) : resolve(out as Out)),
        )
      })
    return {
      echo: (sent) => call(methods.echo, sent),
      job: (kind, timeoutMs) =>
        call(methods.job, kind, Date.now() + timeoutMs).then(
          () => true,
          () => false,
        ),
      upload: (values) => call(methods.upload, asBytes(values)),
      model: {
        infer: async (values) => new Float32Array(new Uint8Array(await call(methods.infer, asBytes(values))).buffer),
        ownRate: (seconds) => call(methods.ownRate, seconds),
      },
      async stream(count, onEntry) {
        const { path, requestSerialize, responseDeserialize } = methods.entries
        await once(
          client.makeServerStreamRequest(path, requestSerialize, responseDeserialize, count).on('data', onEntry),
          'end',
        )
      },
      close: () => client.close(),
    }
  },
}
