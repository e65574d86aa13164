# A cycle: a writer revises a slogan until the critic accepts it, at most three times.
flow: 1
config:
  variables:
    - key: drafts
      label: drafts
      type: internal
      valueType: number
      defaultValue: 0
nodes:
  start: {type: workflowStart, label: Start, next: reset}
  reset:
    type: variableUpdate
    label: Reset
    inputs:
      updateList:
        - variable: [VARIABLE_NODE_ID, drafts]
          valueType: number
          renderType: input
          value: ["", 0]
    next: write
  write:
    type: chatNode
    label: Writer
    inputs:
      model: gpt-4o-mini
      history: 0
      userChatInput: {ref: start, output: userChatInput}
      isResponseAnswerText: false
      systemPrompt: |-
        Write one slogan for what the user names.
        Your last draft: {{$write.answerText$}}
        What the critic said: {{$judge.answerText$}}
    next: count
  count:
    type: variableUpdate
    label: Count
    inputs:
      updateList:
        - variable: [VARIABLE_NODE_ID, drafts]
          valueType: number
          renderType: input
          value: ["", 1]
          numberOperator: "+"
    next: judge
  judge:
    type: chatNode
    label: Critic
    inputs:
      model: gpt-4o-mini
      history: 0
      userChatInput: {ref: write, output: answerText}
      isResponseAnswerText: false
      systemPrompt: You judge slogans. Reply GOOD, or say in one sentence what is wrong.
    next: enough
  enough:
    type: ifElseNode
    label: Good enough?
    inputs:
      ifElseList:
        - condition: OR
          list:
            - {variable: [judge, answerText], condition: startWith, value: GOOD}
            - variable: [VARIABLE_NODE_ID, drafts]
              condition: greaterThanOrEqualTo
              value: "3"
    next: {ELSE: write, IF: show}
  show:
    type: answerNode
    label: Show
    inputs:
      text: |-
        {{$write.answerText$}}

        (Drafts: {{drafts}})
