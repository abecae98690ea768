# goreleaser release --snapshot --clean
version: 2
project_name: hopguard

before:
  hooks:
    - sh packaging/completions

builds:
  - main: ./cmd/hopguard
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{.Version}}"]
    mod_timestamp: "{{.CommitTimestamp}}"

archives:
  - formats: [tar.gz]
    files:
      - LICENSE
      - README.md
      - docs
      - examples
      - policies/input.schema.json
      - {src: "packaging/build/*", dst: completions, strip_parent: true}

nfpms:
  - formats: [deb]
    maintainer: The hopguard authors
    description: Reverse proxy that guards calls to A2A agents and their MCP tools
    homepage: https://github.com/hopguard/hopguard
    license: Apache-2.0
    section: net
    dependencies: [ca-certificates, passwd]
    contents:
      - {src: packaging/hopguard.service, dst: /lib/systemd/system/hopguard.service}
      - {src: packaging/hopguard.yaml, dst: /etc/hopguard/hopguard.yaml, type: config|noreplace}
      - {src: docs/hopguard.schema.json, dst: /usr/share/hopguard/hopguard.schema.json}
      - {src: policies/input.schema.json, dst: /usr/share/hopguard/input.schema.json}
      - {src: docs, dst: /usr/share/doc/hopguard/docs, type: tree}
      - {src: examples, dst: /usr/share/doc/hopguard/examples, type: tree}
      - {src: LICENSE, dst: /usr/share/doc/hopguard/copyright}
      - {src: packaging/build/hopguard.bash, dst: /usr/share/bash-completion/completions/hopguard}
      - {src: packaging/build/hopguard.zsh, dst: /usr/share/zsh/vendor-completions/_hopguard}
      - {src: packaging/build/hopguard.fish, dst: /usr/share/fish/vendor_completions.d/hopguard.fish}
    scripts:
      postinstall: packaging/postinst
      preremove: packaging/prerm

changelog:
  disable: true
