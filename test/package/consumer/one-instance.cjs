// Prints the files that `require` loads, and the exports for which `import` gives something else.
const required = require('rdma-rpc')
const files = Object.keys(require.cache)

import('rdma-rpc').then((imported) => {
  const differing = Object.keys(required).filter((name) => imported[name] !== required[name])
  console.log(JSON.stringify({ differing, files }))
})
