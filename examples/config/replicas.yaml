# yaml-language-server: $schema=../../docs/hopguard.schema.json
# One of several replicas behind a balancer that ends TLS. All share this file.
listen: :8700
admin: :8701
public_url: https://api.example.com/a2a
tls: {terminated: true}
trusted_proxies: [10.0.0.0/24]
database: ${DATABASE_URL}
secret: ${HOPGUARD_SECRET}

limits: {rate: 50/s, body: 32MiB}
push: {allow: [10.2.0.0/16]}
cors: {origins: [https://app.example.com]}

console:
  url: https://hopguard.corp.example.com
  issuer: https://id.example.com
  client_id: hopguard-console
  client_secret: ${CONSOLE_SECRET}
  allow: [maria@example.com]

issuers:
  - url: https://id.example.com

agents:
  support:
    url: https://support.internal
    requires: [support:ask]
