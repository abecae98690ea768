# An assistant shops at a merchant that has the Agentic Commerce Protocol's tools.
# Its user confirms each purchase, and an operator approves a large one.
policies: ./policies

mcp:
  shop:
    url: https://shop.example.com/mcp
    profile: acp
