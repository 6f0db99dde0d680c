import { beforeEach, expect, test, vi } from 'vitest'

const atLimit = Object.assign(new Error('ibv_reg_mr: ENOMEM'), { code: 'ENOMEM', syscall: 'ibv_reg_mr' })
const refuse = () => Promise.reject(atLimit)

let pins
beforeEach(async () => {
  vi.resetModules()
  pins = await import('./optional-pins.js')
})

test('a required pin waits for a holder that needs several rounds, and for its deregistration', async () => {
  let [rounds, isFree] = [0, false]
  pins.sweepLater({
    sweep(isShort) {
      if (!isShort || ++rounds < 3) return true
      pins.trackUnpinning(new Promise((resolve) => setTimeout(resolve, 30)).then(() => (isFree = true)))
      return false
    },
  })
  expect(pins.isLockedMemoryShort()).toBe(false)
  expect(await pins.withLockedMemory(() => (isFree ? 'pinned' : refuse()))).toBe('pinned')
  expect(pins.isLockedMemoryShort()).toBe(true)
})

test('with nothing to give way, the refusal comes after one more attempt', async () => {
  const pin = vi.fn(refuse)
  await expect(pins.withLockedMemory(pin)).rejects.toBe(atLimit)
  expect(pin).toHaveBeenCalledTimes(2)
})

test('a holder that never lets go only delays the refusal', async () => {
  pins.sweepLater({ sweep: () => true })
  await expect(pins.withLockedMemory(refuse)).rejects.toBe(atLimit)
})
