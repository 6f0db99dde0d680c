// msgpackr's main entry loads a native string decoder, which takes 20 ms and which we never use. This build has the
// same encoder without it, but no declarations.
declare module 'msgpackr/index-no-eval' {
  export * from 'msgpackr'
}
