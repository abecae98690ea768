in_house: [travel, expense, payments]
patterns:
  an IBAN: '\b[A-Z]{2}\d{2}( ?[A-Z0-9]{4}){3,7}'
  a social security number: '\b\d{3}-\d{2}-\d{4}\b'
  a confidential document: '(?i)\bcompany confidential\b'
