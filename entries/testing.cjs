module.exports = require('#testing')
