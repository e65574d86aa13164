# A scripted recording: the model's replies were written in advance, in tests/record_demo.py.
# `make docs` generates this file. Do not edit it.
recording: 1
flow: ../team.yaml
id: demo
turns:
- request:
    question: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
  calls:
  - kind: model
    node: editor
    agent: Editor
    request:
      messages:
      - system: You edit short guides. Ask researcher, checker, writer in that order, and then finish.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: 'Who acts next: researcher, checker, writer? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","researcher","checker","writer"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: Nobody has gathered the facts yet.
          next: researcher
          instructions: List what a beginner needs, with tomorrow's times.
  - kind: model
    node: researcher
    agent: Researcher
    request:
      messages:
      - system: |-
          You gather the facts, one a line.

          You are researcher, in a team of: researcher, checker, writer. Do your part now without asking back; others do theirs.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: 'Your supervisor asks: List what a beginner needs, with tomorrow''s times.'
    reply:
      assistant: |-
        - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
        - Arrive 60 minutes before low tide, and follow the water out.
        - Two low tides are 12 hours 50 minutes apart (unsure).
        - Wet seaweed is slippery, and a wave can reach far above the waterline.
        - Animals under a rock die if it is left overturned.
  - kind: model
    node: editor
    agent: Editor
    request:
      messages:
      - system: You edit short guides. Ask researcher, checker, writer in that order, and then finish.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: |-
          - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
          - Arrive 60 minutes before low tide, and follow the water out.
          - Two low tides are 12 hours 50 minutes apart (unsure).
          - Wet seaweed is slippery, and a wave can reach far above the waterline.
          - Animals under a rock die if it is left overturned.
        name: researcher
      - user: 'Who acts next: researcher, checker, writer? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","researcher","checker","writer"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: The researcher is unsure of one figure.
          next: checker
          instructions: Verify the times.
  - kind: model
    node: checker
    agent: Checker
    request:
      messages:
      - system: |-
          You check each fact and figure.

          You are checker, in a team of: researcher, checker, writer. Do your part now without asking back; others do theirs.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: |-
          - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
          - Arrive 60 minutes before low tide, and follow the water out.
          - Two low tides are 12 hours 50 minutes apart (unsure).
          - Wet seaweed is slippery, and a wave can reach far above the waterline.
          - Animals under a rock die if it is left overturned.
        name: researcher
      - user: 'Your supervisor asks: Verify the times.'
      tools:
      - '{"name":"calculator","description":"Works out an arithmetic expression, such as (2 + 3) * sqrt(16) ^ 2.","parameters":{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}}'
    reply:
      assistant: ''
      calls:
      - name: calculator
        args:
          input: 6*60 + 40 + 50
      - name: calculator
        args:
          input: (24*60 + 50) / 2
  - kind: model
    node: checker
    agent: Checker
    request:
      messages:
      - system: |-
          You check each fact and figure.

          You are checker, in a team of: researcher, checker, writer. Do your part now without asking back; others do theirs.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: |-
          - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
          - Arrive 60 minutes before low tide, and follow the water out.
          - Two low tides are 12 hours 50 minutes apart (unsure).
          - Wet seaweed is slippery, and a wave can reach far above the waterline.
          - Animals under a rock die if it is left overturned.
        name: researcher
      - user: 'Your supervisor asks: Verify the times.'
      - assistant: ''
        calls:
        - name: calculator
          args:
            input: 6*60 + 40 + 50
        - name: calculator
          args:
            input: (24*60 + 50) / 2
      - tool: '450'
        name: calculator
      - tool: '745'
        name: calculator
      tools:
      - '{"name":"calculator","description":"Works out an arithmetic expression, such as (2 + 3) * sqrt(16) ^ 2.","parameters":{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}}'
    reply:
      assistant: |-
        Tomorrow's low tide stands: minute 450 of the day is 07:30, so arrive at 06:30.
        One correction: low tides are 745 minutes apart, which is 12 hours 25 minutes.
        The safety advice stands.
  - kind: model
    node: editor
    agent: Editor
    request:
      messages:
      - system: You edit short guides. Ask researcher, checker, writer in that order, and then finish.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: |-
          - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
          - Arrive 60 minutes before low tide, and follow the water out.
          - Two low tides are 12 hours 50 minutes apart (unsure).
          - Wet seaweed is slippery, and a wave can reach far above the waterline.
          - Animals under a rock die if it is left overturned.
        name: researcher
      - user: |-
          Tomorrow's low tide stands: minute 450 of the day is 07:30, so arrive at 06:30.
          One correction: low tides are 745 minutes apart, which is 12 hours 25 minutes.
          The safety advice stands.
        name: checker
      - user: 'Who acts next: researcher, checker, writer? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","researcher","checker","writer"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: The facts are checked, and one was corrected.
          next: writer
          instructions: Write the guide, with the corrected interval.
  - kind: model
    node: writer
    agent: Writer
    request:
      messages:
      - system: |-
          You write the guide in 150 words.

          You are writer, in a team of: researcher, checker, writer. Do your part now without asking back; others do theirs.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: |-
          - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
          - Arrive 60 minutes before low tide, and follow the water out.
          - Two low tides are 12 hours 50 minutes apart (unsure).
          - Wet seaweed is slippery, and a wave can reach far above the waterline.
          - Animals under a rock die if it is left overturned.
        name: researcher
      - user: |-
          Tomorrow's low tide stands: minute 450 of the day is 07:30, so arrive at 06:30.
          One correction: low tides are 745 minutes apart, which is 12 hours 25 minutes.
          The safety advice stands.
        name: checker
      - user: 'Your supervisor asks: Write the guide, with the corrected interval.'
    reply:
      assistant: |-
        Tide pools tomorrow

        Be on the shore at 06:30. Low tide is at about 07:30, so you can follow the water out for an hour. Check the local tide table first, and head back when the tide turns.

        Wear shoes that grip, step on bare rock and never turn your back on the sea. Crouch by a pool and wait: crabs and small fish come out when your shadow stops moving. Put every rock back as you found it.

        If you oversleep, the next low tide is at about 19:55.
  - kind: model
    node: editor
    agent: Editor
    request:
      messages:
      - system: You edit short guides. Ask researcher, checker, writer in that order, and then finish.
      - user: Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
      - user: |-
          - Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
          - Arrive 60 minutes before low tide, and follow the water out.
          - Two low tides are 12 hours 50 minutes apart (unsure).
          - Wet seaweed is slippery, and a wave can reach far above the waterline.
          - Animals under a rock die if it is left overturned.
        name: researcher
      - user: |-
          Tomorrow's low tide stands: minute 450 of the day is 07:30, so arrive at 06:30.
          One correction: low tides are 745 minutes apart, which is 12 hours 25 minutes.
          The safety advice stands.
        name: checker
      - user: |-
          Tide pools tomorrow

          Be on the shore at 06:30. Low tide is at about 07:30, so you can follow the water out for an hour. Check the local tide table first, and head back when the tide turns.

          Wear shoes that grip, step on bare rock and never turn your back on the sea. Crouch by a pool and wait: crabs and small fish come out when your shadow stops moving. Put every rock back as you found it.

          If you oversleep, the next low tide is at about 19:55.
        name: writer
      - user: 'Who acts next: researcher, checker, writer? Choose FINISH if the request has been met.'
      tools:
      - '{"name":"route","description":"Choose who acts next.","parameters":{"type":"object","properties":{"reasoning":{"type":"string","description":"Why
        this is the right next step."},"next":{"type":"string","enum":["FINISH","researcher","checker","writer"]},"instructions":{"type":"string","description":"What
        the next worker is to do."}},"required":["reasoning","next","instructions"]}}'
      force: route
    reply:
      assistant: ''
      calls:
      - name: route
        args:
          reasoning: The guide gives the times and the safety advice.
          next: FINISH
          instructions: ''
  route:
  - Editor → researcher
  - Researcher
  - Editor → checker
  - Checker
  - Editor → writer
  - Writer
  - Editor → FINISH
  answer: |-
    Tide pools tomorrow

    Be on the shore at 06:30. Low tide is at about 07:30, so you can follow the water out for an hour. Check the local tide table first, and head back when the tide turns.

    Wear shoes that grip, step on bare rock and never turn your back on the sea. Crouch by a pool and wait: crabs and small fish come out when your shadow stops moving. Put every rock back as you found it.

    If you oversleep, the next low tide is at about 19:55.
