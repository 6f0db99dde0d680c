// A process that starts with `--import` of this file gets the last release wherever it imports 'rdma-rpc'.
import { register } from 'node:module'

register('./resolve-release.js', import.meta.url)
