module.exports = require('#protobuf')
