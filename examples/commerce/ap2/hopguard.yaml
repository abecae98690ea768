# A shopping agent pays through a payments agent, with no person there to ask.
# docs/commerce.md walks through this file.
mandates:
  roots: [{jwks: ./orla.jwks, subject: orla}]

agents:
  catalogue: {url: "${CATALOGUE_URL}", side_effects: false}
  payments:
    url: ${PAYMENTS_URL}
    side_effects: true
    mandate: {audience: credential-provider}
