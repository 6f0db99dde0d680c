export * from '#index'
