export * from '#grpc'
