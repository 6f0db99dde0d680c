import type { Registry } from '../calls/registry.js'
import { method, type Service, service } from '../contract/contract.js'
import { compileService, type MethodSpec, type Shape } from '../contract/method-spec.js'
import { describePayload, type PayloadDescription, value } from '../encoding/index.js'

export interface MethodDescription {
  name: string
  shape: Shape
  idempotent: boolean
  input: PayloadDescription
  /** A one-way message has none. */
  output?: PayloadDescription
  errors: { reason: string; data: PayloadDescription }[]
}

export interface ServiceDescription {
  name: string
  methods: MethodDescription[]
}

/** An ordinary service, so authentication, middleware and limits apply to it as to any other. */
export const reflection = service('rdma-rpc.reflection', {
  list: method(value(), value<ServiceDescription[]>(), { idempotent: true }),
})

/** It reads the registry at each call, so services that are added later are listed too. */
export function addReflection(registry: Registry): void {
  registry.add(reflection, {
    list: () => [...registry.services.values()].filter((served) => served !== reflection).map(describeService),
  })
}

function describeService(served: Service): ServiceDescription {
  return { name: served.name, methods: compileService(served).map(describeMethod) }
}

function describeMethod({ key, shape, idempotent, input, output, errors }: MethodSpec): MethodDescription {
  return {
    name: key,
    shape,
    idempotent,
    input: describePayload(input.payload),
    ...(shape !== 'oneway' && { output: describePayload(output.payload) }),
    errors: [...errors].map(([reason, data]) => ({ reason, data: describePayload(data.payload) })),
  }
}
