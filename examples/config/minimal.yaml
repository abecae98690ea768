# yaml-language-server: $schema=../../docs/hopguard.schema.json
# One agent on this machine. With no issuers, `hopguard token` makes the tokens.
agents:
  hello:
    url: http://localhost:9999
