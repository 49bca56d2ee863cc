version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [bodyclose]
  settings:
    lll:
      line-length: 120
      tab-width: 4
    gocritic:
      enabled-checks: [ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/internal/testkit/rules/rules.go
    misspell:
      ignore-rules: [mosquitto]
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way.
    depguard:
      rules:
        leaves:
          files: ["${base-path}/envelope/*.go", "${base-path}/loop/*.go", "${base-path}/retry/*.go", "${base-path}/health/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/relay/relay/internal/base/wire$, github.com/relay/relay/internal/base/spare$, github.com/relay/relay/internal/base/duration$]
          deny:
            - pkg: github.com/relay/relay
              desc: envelope, loop, retry and health import nothing of ours but wire, spare and duration
        public:
          files: ["${base-path}/client/*.go", "${base-path}/dedupe/*.go", "${base-path}/transport/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/relay/relay/internal/base/wire$, github.com/relay/relay/internal/base/spare$, github.com/relay/relay/internal/base/iolock$]
          deny:
            - pkg: github.com/relay/relay/internal
              desc: a public package declares the small interfaces that it needs
        client:
          files: ["${base-path}/client/*.go", "!$test"]
          deny:
            - pkg: github.com/redis
              desc: the client pulls in no Redis
            - pkg: github.com/relay/relay/dedupe
              desc: the client pulls in no Redis
            - pkg: github.com/relay/relay/server
              desc: the client pulls in no server
        base:
          files: ["${base-path}/internal/base/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        api:
          files: ["${base-path}/internal/api/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        connect:
          files: ["${base-path}/internal/connect/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
            - github.com/relay/relay/internal/connect
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        store:
          files: ["${base-path}/internal/store/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
            - github.com/relay/relay/internal/store
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        sink:
          files: ["${base-path}/internal/sink/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
            - github.com/relay/relay/internal/connect
            - github.com/relay/relay/internal/sink
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        accept:
          files: ["${base-path}/internal/accept/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
            - github.com/relay/relay/internal/connect
            - github.com/relay/relay/internal/store
            - github.com/relay/relay/internal/sink
            - github.com/relay/relay/internal/accept
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        deliver:
          files: ["${base-path}/internal/deliver/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
            - github.com/relay/relay/internal/connect
            - github.com/relay/relay/internal/store
            - github.com/relay/relay/internal/sink
            - github.com/relay/relay/internal/accept
            - github.com/relay/relay/internal/deliver
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        admin:
          files: ["${base-path}/internal/admin/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/relay/relay/internal/base
            - github.com/relay/relay/internal/api
            - github.com/relay/relay/internal/connect
            - github.com/relay/relay/internal/admin
          deny:
            - pkg: github.com/relay/relay/internal
              desc: imports point down the layers; see CONTRIBUTING.md
        wiring:
          files: ["${base-path}/internal/config/**", "${base-path}/internal/demo/**", "!$test"]
          deny:
            - pkg: github.com/relay/relay/internal/node
              desc: only cmd and server see the node
        testkit:
          files: ["$all", "!${base-path}/internal/testkit/**", "!${base-path}/bench/**", "!$test"]
          deny:
            - pkg: github.com/relay/relay/internal/testkit
              desc: only tests use the test helpers
        config:
          files: ["$all", "!${base-path}/cmd/**", "!${base-path}/server/**", "!${base-path}/internal/node/**", "!${base-path}/internal/config/**", "!$test"]
          deny:
            - pkg: github.com/relay/relay/internal/config
              desc: only cmd, server and node see the config

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
