limits:
  hold_over: 1000
  deny_over: 10000
