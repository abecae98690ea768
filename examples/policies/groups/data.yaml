access:
  travel: ["*"]
  expense: [employees, contractors]
  payments: [finance]
