# yaml-language-server: $schema=../../docs/hopguard.schema.json
# A gateway on the internet, with Keycloak, three agents and two programs that call them.
listen: :443
public_url: https://agents.example.com
tls:
  acme: {email: ops@example.com}
audit: {retention: 400d}
approvals:
  webhook: ${APPROVALS_WEBHOOK}
  sign_in:                 # so that users can confirm their own requests
    client_id: hopguard-confirm
    client_secret: ${SIGN_IN_SECRET}

issuers:
  - url: https://id.example.com/realms/staff
    profile: keycloak

agents:
  # Ours. It plans a trip by calling the other two.
  travel:
    url: https://travel.internal
    side_effects: false
    requires: [travel:plan]
    may_call: [hotels, expense]
    identity: {api_key: "${TRAVEL_KEY}"}
    unfenced: [expense] # it parses these replies with code
    headers: {pass: [accept-language], subject: x-user-id}

  # A third party's. It gets our company's credential, and nothing of the user's.
  hotels:
    url: https://hotels.example.net
    side_effects: false
    requires: [hotels:search]
    credential: {mode: client_credentials, client_id: acme, client_secret: "${HOTELS_SECRET}"}

  # It pays, and checks Keycloak's tokens itself. Once travel has heard from
  # hotels, its messages to expense wait for a person.
  expense:
    url: https://finance.example.com
    side_effects: true
    credential: {mode: exchange, client_id: hopguard, client_secret: "${IDP_SECRET}", audience: expense}

  # A nightly job that acts for no user, and sends no credential.
  planner:
    identity: {listener: 127.0.0.1:8710}
    standing_scopes: [hotels:search]
    may_call: [hotels]

  # A web page that shows replies to a person.
  portal:
    identity: {client_id: web-portal}
    may_call: [travel, expense]
    model: false
