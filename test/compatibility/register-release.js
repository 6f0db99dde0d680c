import { register } from 'node:module'

register('./resolve-release.js', import.meta.url)
