module.exports = require('#index')
