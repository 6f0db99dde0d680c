import { describeFaults } from './scenarios.js'

describeFaults({
  strikes: 1,
  successes: 1,
  transferBytes: 64 * 1024,
  lossRates: [],
  victims: { kill: ['server'], stop: ['client'], remove: [['server', '192.0.2.1']] },
})
