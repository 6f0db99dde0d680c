export * from '#verbs'
