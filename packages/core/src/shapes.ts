const specimens: object[] = []

/**
 * For a class whose instances last only as long as a call. When a full collection finds none, as in an idle process, V8
 * forgets their shape and drops all code that it has compiled for it. So one is kept, which holds nobody's data.
 */
export function keepShapeOf(Class: new (...args: never[]) => object): void {
  const standIns = Array.from({ length: Class.length }, () => ({}))
  specimens.push(Reflect.construct(Class, standIns))
}
