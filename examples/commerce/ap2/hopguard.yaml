# An agent pays for orla with her signed mandates, when she is not there to ask.
# README.md in the folder above shows how to try it.
mandates:
  roots: [{jwks: ./orla.jwks, subject: orla}]

agents:
  catalogue: {url: "https://catalogue.example.com", side_effects: false}
  payments:
    url: https://payments.internal
    side_effects: true
    mandate: {audience: credential-provider}

mcp:
  bank:
    url: https://bank.internal/mcp
    tools:
      pay:
        mandate: {audience: bank, in: mandate, amount: amount, currency: currency, payee: payee}
