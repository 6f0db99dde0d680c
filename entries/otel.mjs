export * from '#otel'
