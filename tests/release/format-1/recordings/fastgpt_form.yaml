recording: 1
flow: ../flows/fastgpt_form.json
id: flows/fastgpt_form.json
turns:
- request:
    question: Pay Ada
    session: recorded
  calls:
  - kind: model
    node: chatNode1
    agent: chatNode1
    request:
      messages:
      - system: '[Planner]'
      - user: Pay Ada
    reply:
      assistant: The plan.
  - kind: model
    node: tools1
    agent: tools1
    request:
      messages:
      - user: Pay Ada
      tools:
      - '{"name":"get_balance","description":"get_balance","parameters":{"type":"object","properties":{"account":{"type":"string","description":"The
        account."}},"required":[]}}'
    reply:
      assistant: ''
      calls:
      - name: get_balance
        args:
          account: ada
  - kind: function
    node: get_balance
    agent: get_balance
    request:
      tool: get_balance
      given:
        account: ada
    reply: 'Balance of ada: 12'
  - kind: model
    node: tools1
    agent: tools1
    request:
      messages:
      - user: Pay Ada
      - assistant: ''
        calls:
        - name: get_balance
          args:
            account: ada
      - tool: 'Balance of ada: 12'
        name: get_balance
      tools:
      - '{"name":"get_balance","description":"get_balance","parameters":{"type":"object","properties":{"account":{"type":"string","description":"The
        account."}},"required":[]}}'
    reply:
      assistant: The balance suffices.
  route:
  - start
  - chatNode1
  - get_balance
  - tools1
  - formInput1 (paused)
  answer: Which account?
- request:
    session: recorded
    reply:
      answer:
        account: ada
  calls:
  - kind: model
    node: tools2
    agent: tools2
    request:
      messages:
      - user: Pay Ada
      tools:
      - '{"name":"pay","description":"pay","parameters":{"type":"object","properties":{"account":{"type":"string","description":"The
        account."}},"required":[]}}'
    reply:
      assistant: ''
      calls:
      - name: pay
        args:
          account: ada
  - kind: function
    node: pay
    agent: pay
    request:
      tool: pay
      given:
        account: ada
    reply: Receipt for ada
  - kind: model
    node: tools2
    agent: tools2
    request:
      messages:
      - user: Pay Ada
      - assistant: ''
        calls:
        - name: pay
          args:
            account: ada
      - tool: Receipt for ada
        name: pay
      tools:
      - '{"name":"pay","description":"pay","parameters":{"type":"object","properties":{"account":{"type":"string","description":"The
        account."}},"required":[]}}'
    reply:
      assistant: Paid in full.
  route:
  - formInput1
  - pay
  - tools2
  answer: Paid in full.
