/** For a promise that its receiver need not await. Whoever does still sees its rejection. */
export function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore)
  return promise
}

function ignore(): void {}
