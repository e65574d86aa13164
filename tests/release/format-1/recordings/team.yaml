recording: 1
flow: ../flows/team.json
id: flows/team.json
turns:
- request:
    question: Good morning
    session: recorded
  calls:
  - kind: model
    node: supervisor_0
    agent: Boss
    request:
      messages:
      - system: '[boss] Lead clerk.'
      - user: Good morning
      - user: 'Who acts next: clerk? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","clerk"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: As instructed.
          next: FINISH
          instructions: Welcome.
  route:
  - Boss → FINISH
  answer: Welcome.
- request:
    question: Pay Ada
    session: recorded
  calls:
  - kind: model
    node: supervisor_0
    agent: Boss
    request:
      messages:
      - system: '[boss] Lead clerk.'
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - user: 'Who acts next: clerk? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","clerk"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: As instructed.
          next: Clerk
          instructions: Go.
  - kind: model
    node: worker_0
    agent: Clerk
    request:
      messages:
      - system: |-
          [Clerk] Work.

          You are clerk, in a team of: clerk. Do your part now without asking back; others do theirs.

          Your supervisor asks: Go.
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
    node: worker_0
    agent: Clerk
    request:
      tool: get_balance
      arguments:
        account: ada
    reply:
      output: 'Balance of ada: 12'
  - kind: model
    node: worker_0
    agent: Clerk
    request:
      messages:
      - system: |-
          [Clerk] Work.

          You are clerk, in a team of: clerk. Do your part now without asking back; others do theirs.

          Your supervisor asks: Go.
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
    node: worker_0
    agent: Clerk
    request:
      tool: pay
      arguments:
        account: ada
    reply:
      output: Receipt for ada
  - kind: model
    node: worker_0
    agent: Clerk
    request:
      messages:
      - system: |-
          [Clerk] Work.

          You are clerk, in a team of: clerk. Do your part now without asking back; others do theirs.

          Your supervisor asks: Go.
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
  - kind: model
    node: supervisor_0
    agent: Boss
    request:
      messages:
      - system: '[boss] Lead clerk.'
      - user: Good morning
      - assistant: Welcome.
      - user: Pay Ada
      - user: Paid in full.
        name: clerk
      - user: 'Who acts next: clerk? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","clerk"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: As instructed.
          next: FINISH
          instructions: Paid in full.
  route:
  - Boss → clerk
  - Clerk
  - Boss → FINISH
  answer: Paid in full.
