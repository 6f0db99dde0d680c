module.exports = require('#verbs')
