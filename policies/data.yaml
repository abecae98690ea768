# Only for the tests beside it, since rules do not load without the data that
# they read. In the proxy, data.config comes from hopguard.yaml.
config:
  depth: 5
  agents: {}
  with_tools: []
