export * from '#protobuf'
