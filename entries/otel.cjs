module.exports = require('#otel')
