import fc from 'fast-check'
import { expect, test } from 'vitest'
import { End, Host, settle, turn } from './flow-model.fixture.js'

const latest = (end) => end.inFlight.at(-1).bytes.toString('hex')

async function flood(senders, ends, rounds = 3) {
  for (let round = 0; round < rounds; round++) {
    for (const sender of senders) while (sender.putLarge());
    await settle(ends)
  }
}

async function sweep(ends, times) {
  for (let count = 0; count < times; count++) {
    for (const end of ends) end.sweep()
    await settle(ends)
  }
}

test('batches have their recorded bytes', async () => {
  const [dialler, listener] = await End.pair({ queueDepth: 4 }, { queueDepth: 4 })
  dialler.flow.sayHello()
  expect(latest(dialler)).toBe('01000000')
  const at = dialler.flow.sender.reserve(4)
  dialler.flow.sender.memory.view.setUint32(at, 0x11223344, true)
  dialler.flow.sender.commit(at + 4)
  dialler.flow.sender.flush()
  expect(latest(dialler)).toBe('0100000044332211')
  for (const step of ['transmit', 'transmit']) dialler[step]()
  listener.receiver = { onBatch() {} }
  listener.poll(2)
  expect(latest(listener)).toBe('02000200')
  listener.flow.sendNotice({ type: 5, id: 7, value: 9n })
  expect(latest(listener)).toBe('0400000005000000070000000900000000000000')
  listener.flow.leave()
  expect(latest(listener)).toBe('03000000')
})

test('so do those with flags, and a goodbye with a body', async () => {
  const ends = await End.pair()
  const [sender, receiver] = ends
  for (let count = 0; count < 3; count++) sender.put()
  for (const step of ['transmit', 'transmit']) sender[step]()
  receiver.poll(2)
  receiver.transmit()
  sender.poll()
  expect(latest(sender)).toBe('010100000200000008000000')
  await settle(ends)
  for (const step of ['sweep', 'sweep']) receiver[step]()
  expect(latest(receiver)).toBe('01020000')

  const [leaver] = await End.pair()
  for (let count = 0; count < 3; count++) leaver.put()
  leaver.flow.leave()
  expect(latest(leaver)).toBe('030100000200000008000000')
})

test('in any order of events no receive is missing, nothing is lost and nobody starves', async () => {
  const end = fc.record({
    queueDepth: fc.option(fc.integer({ min: 1, max: 9 }), { nil: undefined, freq: 2 }),
    inlineBytes: fc.constantFrom(0, 64),
  })
  const action = fc.constantFrom(
    'put',
    'putLarge',
    'transmit',
    'transmit',
    'poll',
    'answer',
    'sweep',
    'giveWay',
    'turn',
  )
  const step = fc.tuple(fc.nat(3), action, fc.integer({ min: 1, max: 12 }))
  const check = async (first, second, isShared, steps) => {
    // With a shared queue, two connections end on one host.
    const host = isShared ? new Host(true) : undefined
    const ends = [...(await End.pair(first, { ...second, host })), ...(await End.pair({}, { host }))]
    for (const [index, name, times] of steps) {
      if (name === 'turn') await turn()
      else for (let count = 0; count < times; count++) ends[index][name]()
    }
    for (const each of ends) each.replies = 0
    await settle(ends)
    expect(ends.map((each) => each.put())).toEqual([true, true, true, true])
    ends[0].flow.leave()
    await settle(ends)
    expect([ends[0].flow.hasGoodbyeCompleted, ends[1].flow.hasPeerLeft]).toEqual([true, true])
    for (const { received, peer } of ends) expect(received).toEqual([...Array(peer.sent).keys()])
  }
  const numRuns = 500 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
  const steps = fc.array(step, { maxLength: 200, size: 'max' })
  await fc.assert(fc.asyncProperty(end, end, fc.boolean(), steps, check), { seed: 1, numRuns })
})

test('a conversation borrows nothing, and sends nothing for credit alone', async () => {
  const ends = await End.pair()
  const [client, server] = ends
  server.replies = Infinity
  for (let call = 0; call < 50; call++) {
    client.put()
    await settle(ends)
  }
  expect(ends.map(({ stats, host }) => [stats.sends, host.pinnedBuffers])).toEqual([
    [50, 5],
    [50, 5],
  ])
})

test('a flood borrows the whole depth, and all of it is unpinned once the connection is idle', async () => {
  const ends = await End.pair()
  await flood([ends[0]], ends)
  expect(ends[0].flow.sender.credits).toBeGreaterThan(12)
  expect(ends.map(({ host }) => host.pinnedBuffers)).toEqual([28, 27])
  await sweep(ends, 10)
  expect(ends.map(({ host }) => host.pinnedBuffers)).toEqual([5, 5])
  expect(ends.map(({ flow }) => flow.sweep())).toEqual([false, false])
})

test('a connection that is still busy gives its loans up when locked memory is short', async () => {
  const ends = await End.pair()
  await flood(ends, ends)
  for (let round = 0; round < 4; round++) {
    for (const end of ends) end.put()
    for (const end of ends) end.giveWay()
    await settle(ends)
  }
  expect(ends.map(({ host }) => host.pinnedBuffers)).toEqual([5, 5])
})

test('peers that stall with all that can be lent leave the others their guarantee', async () => {
  const host = new Host(true)
  for (let count = 0; count < 40 && host.lenders[1].available > 0; count++) {
    const stalled = await End.pair({}, { host })
    await flood([stalled[0]], stalled)
  }
  expect(host.lenders[1].available).toBe(0)
  const ends = await End.pair({}, { host })
  await flood([ends[0]], ends)
  expect(ends[1].receiveAllowance.size).toBe(2)
  expect(ends[1].received).toHaveLength(ends[0].sent)
})

test('busy connections come to equal shares', async () => {
  const host = new Host(true)
  const ends = []
  for (let count = 0; count < 16; count++) {
    const pair = await End.pair({}, { host })
    await flood([pair[0]], pair)
    ends.push(...pair)
  }
  const [clients, servers] = [0, 1].map((side) => ends.filter((_, index) => index % 2 === side))
  for (let second = 0; second < 4; second++) {
    await flood(clients, ends)
    for (const server of servers) server.flow.sweep()
  }
  expect(servers.map(({ receiveAllowance }) => receiveAllowance.size)).toEqual(Array(16).fill(2 + 128 / 16))
})

test.each([0, 1])('a connection that dies with %i shared receives costs the queue just that many', async (taken) => {
  const host = new Host(true)
  const [, dying] = await End.pair({}, { host })
  const ends = await End.pair({}, { host })
  host.postedReceives.splice(0, taken)
  dying.flow.stop()
  expect(host.receives.missing).toBe(1)
  await flood([ends[0]], ends, 10)
  expect([host.receives.lost, host.receives.missing]).toEqual([taken, taken])
  ends[1].poster.postReceives()
  expect(host.postedReceives).toHaveLength(host.receives.promised)
})

test('a peer that sends credit batches beyond its spares is dropped before it can empty a shared queue', async () => {
  const host = new Host(true)
  const [rogue, victim] = await End.pair({}, { host })
  const [bystander] = await End.pair({}, { host })
  expect(() => {
    while (host.postedReceives.length > 0) {
      rogue.inFlight.push({ bytes: Buffer.of(2, 0, 1, 0) })
      rogue.transmit()
      victim.poll()
    }
  }).toThrow(/without credit/)
  bystander.put()
  expect(() => bystander.transmit()).not.toThrow()
})
