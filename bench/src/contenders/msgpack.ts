import { Packr } from 'msgpackr'

/** Records are off: for messages that each stand alone they double the cost. */
export const msgpack = new Packr({ useRecords: false })
