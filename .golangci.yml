version: "2"
run:
  build-tags: [agent, browser, interop, programs]
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, revive, unconvert, unparam, wastedassign]
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [revive]
        text: "should be \\w*QPS" # QPs are queue pairs, not queries per second
  settings:
    misspell:
      ignore-rules: [ect] # ECN-capable transport
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
