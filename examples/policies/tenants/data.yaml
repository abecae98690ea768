tenant_of:
  acme-ledger: {issuer: "https://id.example.com", tenant: acme}
