export { prepareRelease as default } from '../../tools/setup/last-release.js'
