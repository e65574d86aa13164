recording: 1
flow: ../flows/sequential_agent_approval.json
id: flows/sequential_agent_approval.json
turns:
- request:
    question: Pay Ada
    session: recorded
  calls:
  - kind: model
    node: seqLLMNode_0
    agent: Planner
    request:
      messages:
      - system: '[Planner]'
      - user: Pay Ada
    reply:
      assistant: The plan.
  - kind: model
    node: seqAgent_0
    agent: Auditor
    request:
      messages:
      - system: '[Auditor]'
      - user: Pay Ada
      - assistant: The plan.
        name: planner
      tools:
      - '{"name":"get_balance","description":"Return the balance of an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: ''
      calls:
      - name: get_balance
        args:
          account: ada
  - kind: tool
    node: seqAgent_0
    agent: Auditor
    request:
      tool: get_balance
      arguments:
        account: ada
    reply:
      output: 'Balance of ada: 12'
  - kind: model
    node: seqAgent_0
    agent: Auditor
    request:
      messages:
      - system: '[Auditor]'
      - user: Pay Ada
      - assistant: The plan.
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
    reply:
      assistant: The balance suffices.
  - kind: model
    node: seqAgent_1
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
      - user: Pay Ada
      - assistant: The plan.
        name: planner
      - user: The balance suffices.
        name: auditor
      tools:
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: ''
      calls:
      - name: pay
        args:
          account: ada
  - kind: model
    node: seqAgent_1
    agent: Clerk
    request:
      messages:
      - user: 'These tool calls are about to be made: [{"tool":"pay","toolInput":{"account":"ada"},"toolOutput":""}].
          Ask the user, briefly, whether to go ahead.'
    reply:
      assistant: May I?
  route:
  - Start
  - Planner
  - Auditor
  - Clerk (paused)
  answer: May I?
- request:
    session: recorded
    reply:
      answer: approve
  calls:
  - kind: tool
    node: seqAgent_1
    agent: Clerk
    request:
      tool: pay
      arguments:
        account: ada
    reply:
      output: Receipt for ada
  - kind: model
    node: seqAgent_1
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
      - user: Pay Ada
      - assistant: The plan.
        name: planner
      - user: The balance suffices.
        name: auditor
      - assistant: ''
        calls:
        - name: pay
          args:
            account: ada
      - tool: Receipt for ada
        name: pay
      tools:
      - '{"name":"pay","description":"Send money to an account.","parameters":{"properties":{"account":{"type":"string"}},"required":["account"],"type":"object"}}'
    reply:
      assistant: Paid in full.
  route:
  - Clerk
  answer: Paid in full.
