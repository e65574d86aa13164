recording: 1
flow: ../flows/agentflow.json
id: flows/agentflow.json
turns:
- request:
    question: Good morning
    session: recorded
  calls:
  - kind: model
    node: llmAgentflow_0
    agent: Planner
    request:
      messages:
      - system: '[Planner]'
      - user: Good morning
    reply:
      assistant: Welcome.
  - kind: model
    node: agentAgentflow_0
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
      - user: Good morning
      - user: Welcome.
        name: planner
      tools:
      - '{"name":"get_balance","description":"Return the balance of an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: Welcome.
  route:
  - Start
  - Planner
  - Clerk
  answer: Welcome.
- request:
    question: Pay Ada
    session: recorded
  calls:
  - kind: model
    node: llmAgentflow_0
    agent: Planner
    request:
      messages:
      - system: '[Planner]'
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
    reply:
      assistant: The plan.
  - kind: model
    node: agentAgentflow_0
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - user: The plan.
        name: planner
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
    node: agentAgentflow_0
    agent: Clerk
    request:
      tool: get_balance
      arguments:
        account: ada
    reply:
      output: 'Balance of ada: 12'
  - kind: model
    node: agentAgentflow_0
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - user: The plan.
        name: planner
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
    node: agentAgentflow_0
    agent: Clerk
    request:
      tool: pay
      arguments:
        account: ada
    reply:
      output: Receipt for ada
  - kind: model
    node: agentAgentflow_0
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - user: The plan.
        name: planner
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
  - Start
  - Planner
  - Clerk
  answer: Paid in full.
