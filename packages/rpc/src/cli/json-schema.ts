export type JsonSchema = Record<string, unknown>

/** The part of `root` that a `$ref` such as `#/$defs/Step` points to. */
export function referredTo(reference: string, root: JsonSchema): unknown {
  const [start, ...steps] = reference.split('/')
  const keys = steps.map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'))
  return start === '#' ? keys.reduce<unknown>(memberOf, root) : undefined
}

export function memberOf(parent: unknown, key: string | number): unknown {
  return typeof parent === 'object' && parent !== null && Object.hasOwn(parent, key)
    ? Reflect.get(parent, key)
    : undefined
}
