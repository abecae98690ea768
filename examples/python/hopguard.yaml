mode: observe
listen: 127.0.0.1:8700
admin: 127.0.0.1:8701
agents:
  chat:                       # the front end; it has no url, since it only calls
    identity: {api_key: "${CHAT_KEY}"}
    model: false
    may_call: [assistant]
  assistant:
    url: http://127.0.0.1:8001
    identity: {listener: "127.0.0.1:8710"}
    side_effects: false       # all that it does, it does through hopguard
    may_call: [mail, weather]
  weather:
    url: http://127.0.0.1:8002
    side_effects: false
mcp:
  mail:
    url: http://127.0.0.1:8003/mcp
    tools:
      read_inbox: {side_effects: false}
      send_email: {targets: {to: email}, content: [body]}
