recording: 1
flow: ../flows/chain.json
id: flows/chain.json
turns:
- request:
    question: Good morning
    session: recorded
  calls:
  - kind: model
    node: toolAgent_0
    agent: toolAgent
    request:
      messages:
      - system: You are a capable assistant.
      - user: Good morning
      tools:
      - '{"name":"get_balance","description":"Return the balance of an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: Welcome.
  route:
  - toolAgent
  answer: Welcome.
- request:
    question: Pay Ada
    session: recorded
  calls:
  - kind: model
    node: toolAgent_0
    agent: toolAgent
    request:
      messages:
      - system: You are a capable assistant.
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      tools:
      - '{"name":"get_balance","description":"Return the balance of an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: ''
      calls:
      - name: get_balance
        args:
          account: ada
  - kind: tool
    node: toolAgent_0
    agent: toolAgent
    request:
      tool: get_balance
      arguments:
        account: ada
    reply:
      output: 'Balance of ada: 12'
  - kind: model
    node: toolAgent_0
    agent: toolAgent
    request:
      messages:
      - system: You are a capable assistant.
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - assistant: ''
        calls:
        - name: get_balance
          args:
            account: ada
      - tool: 'Balance of ada: 12'
        name: get_balance
      tools:
      - '{"name":"get_balance","description":"Return the balance of an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: ''
      calls:
      - name: pay
        args:
          account: ada
  - kind: tool
    node: toolAgent_0
    agent: toolAgent
    request:
      tool: pay
      arguments:
        account: ada
    reply:
      output: Receipt for ada
  - kind: model
    node: toolAgent_0
    agent: toolAgent
    request:
      messages:
      - system: You are a capable assistant.
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - assistant: ''
        calls:
        - name: get_balance
          args:
            account: ada
      - tool: 'Balance of ada: 12'
        name: get_balance
      - assistant: ''
        calls:
        - name: pay
          args:
            account: ada
      - tool: Receipt for ada
        name: pay
      tools:
      - '{"name":"get_balance","description":"Return the balance of an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: Paid in full.
  route:
  - toolAgent
  answer: Paid in full.
