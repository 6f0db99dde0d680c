import { describeFaults } from './scenarios.js'

describeFaults({
  isLong: true,
  strikes: 2,
  successes: 2,
  // Over one chunk, so that a fault can fall between the requests of one transfer.
  transferBytes: 1280 * 1024,
  lossRates: [1, 5],
  lostPackets: 300,
  victims: {
    kill: ['server', 'client'],
    stop: ['server', 'client'],
    remove: [
      ['server', '192.0.2.1'],
      ['server', '0.0.0.0'],
      ['client', '192.0.2.1'],
    ],
  },
})
