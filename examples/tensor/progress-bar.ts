const WIDTH = 40

/** A terminal has its line redrawn; a log gets only the finished bar. */
export function drawProgress(doneBytes: number, totalBytes: number): void {
  const share = doneBytes / totalBytes
  const bar = '█'.repeat(Math.floor(share * WIDTH)).padEnd(WIDTH, '░')
  const line = `${bar} ${Math.floor(100 * share)}% of ${totalBytes / 2 ** 20} MiB`
  if (process.stdout.isTTY) process.stdout.write(share < 1 ? `${line}\r` : `${line}\n`)
  else if (share === 1) console.log(line)
}
