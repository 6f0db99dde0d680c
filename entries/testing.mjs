export * from '#testing'
