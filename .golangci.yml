version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    errcheck:
      # A file that is written is closed with its error checked. These close what was only read.
      exclude-functions: [(*os.File).Close, (kubelet-switch/switcher/internal/sys/vfs.File).Close]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
