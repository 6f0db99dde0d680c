module.exports = require('#grpc')
