const EXTENSIONS = { ts: 'ts', js: 'js', python: 'py', proto: 'proto', 'sh setup': 'sh' }

/**
 * The blocks of a page that are programs, or files that its programs use.
 * A block whose first line is a comment with a file's name is such a file.
 */
export function blocksOf(markdown) {
  return [...markdown.matchAll(/^```([\w ]*)\n(?:\/\/ ([\w-]+\.\w+)\n)?(.*?)^```/gms)]
    .filter(([, language]) => language in EXTENSIONS)
    .map(([, language, name, code], index) => ({
      language,
      file: name ?? `block-${index + 1}.${EXTENSIONS[language]}`,
      isProgram: name === undefined,
      code,
    }))
}
