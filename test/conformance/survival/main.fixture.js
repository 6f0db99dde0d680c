const { scenarios } = await import(`./${process.argv[2]}.fixture.js`)

for (const [name, run] of Object.entries(scenarios)) {
  await run()
  console.log(name)
}
