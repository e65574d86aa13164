recording: 1
flow: ../flows/agentflow_tool_approval.json
id: flows/agentflow_tool_approval.json
turns:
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
      - user: Pay Ada
    reply:
      assistant: The plan.
  - kind: model
    node: agentAgentflow_0
    agent: Clerk
    request:
      messages:
      - system: '[Clerk]'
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
  route:
  - Start
  - Planner
  - Clerk (paused)
  answer: |-
    About to use:
    ```json
    [
      {
        "name": "pay",
        "args": {
          "account": "ada"
        }
      }
    ]
    ```
- request:
    session: recorded
    reply:
      answer: approve
  calls:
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
  - Clerk
  answer: Paid in full.
