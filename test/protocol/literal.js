// Bytes as the pages under docs/protocol give them: hexadecimal, with ASCII text in quotes.
import { frame } from './raw-peer.js'

export const hex = (text) =>
  text.replace(/'([^']*)'/g, (_, ascii) => Buffer.from(ascii).toString('hex')).replace(/\s/g, '')

export const literal = (text) => Buffer.from(hex(text), 'hex')

/** The next frame of a type that a raw peer has received, header first. */
export async function nextHex(peer, type) {
  const received = await peer.next(type)
  return received && frame(type, received).toString('hex')
}
