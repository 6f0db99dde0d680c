import { expect, test } from 'vitest'
import { planRoutes } from './routes.js'

const local = (address, index) => ({ address, prefixLength: address.includes(':') ? 64 : 24, device: `card${index}` })

function plan(locals, remotes) {
  const taken = { device: 'card0', localAddress: locals[0], remoteAddress: remotes[0] }
  const offered = remotes.map((address, card) => ({ address, card }))
  return planRoutes(locals.map(local), offered, taken).map((route) => `${route.localAddress} ${route.remoteAddress}`)
}

test.each([
  ['one card each', ['10.0.0.2'], ['10.0.0.1'], []],
  [
    'a subnet for each pair',
    ['10.0.0.2', '10.0.2.2', '10.0.1.2'],
    ['10.0.0.1', '10.0.1.1', '10.0.2.1'],
    ['10.0.2.2 10.0.2.1', '10.0.1.2 10.0.1.1'],
  ],
  [
    'one subnet',
    ['10.0.0.4', '10.0.0.5', '10.0.0.6'],
    ['10.0.0.1', '10.0.0.2', '10.0.0.3'],
    ['10.0.0.5 10.0.0.2', '10.0.0.6 10.0.0.3'],
  ],
  ['routers between all', ['10.1.0.1', '10.1.1.1'], ['10.2.0.1', '10.2.1.1'], ['10.1.1.1 10.2.1.1']],
  ['more cards at the client', ['10.0.0.2', '10.0.0.3'], ['10.0.0.1'], ['10.0.0.3 10.0.0.1']],
  ['more cards at the server', ['10.0.0.3'], ['10.0.0.1', '10.0.0.2'], ['10.0.0.3 10.0.0.2']],
  ['a card on a network that the other host lacks', ['10.0.0.2', '10.0.1.2'], ['10.0.0.1'], []],
  ['both families', ['10.0.0.2', 'fd00::2'], ['10.0.0.1', 'fd00::1'], ['fd00::2 fd00::1']],
])('the further routes with %s', (_, locals, remotes, routes) => {
  expect(plan(locals, remotes)).toEqual(routes)
})

test.each(['127.0.0.1', '0.0.0.0', '224.0.0.1', '255.255.255.255', '::1', '::', 'ff02::1', '::ffff:127.0.0.1'])(
  'an offer of %s gets no route',
  (address) => {
    expect(planRoutes(['10.0.0.2', 'fd00::2'].map(local), [{ address, card: 0 }])).toEqual([])
  },
)
