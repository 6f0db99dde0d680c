import { everyValue, withoutCodec } from '../contenders/catalogue.js'
import { figures, type Scenario } from './scenario.js'
import { compareBursts } from './streams.js'

export const channels: Scenario = {
  name: 'channels',
  title: 'A channel of 64-byte messages, one way',
  async run(stage) {
    const results = await compareBursts(
      stage,
      await stage.pairs([...everyValue, 'zeromq-ipc', 'zeromq'], 'data'),
      'feed',
    )
    return results.flatMap(({ subject, items }) => figures(withoutCodec(subject), '/s', { messages: items }))
  },
}
