# yaml-language-server: $schema=/usr/share/hopguard/hopguard.schema.json
# Every key is described in /usr/share/doc/hopguard/docs/configuration.md.
# Name your agents below, then:
#   sudo -u hopguard hopguard check --config /etc/hopguard/hopguard.yaml
#   sudo systemctl enable --now hopguard
data: /var/lib/hopguard

agents:
  example:
    url: http://localhost:9999
