flow: 1
nodes:
  start: {type: workflowStart, label: Start, next: sort}
  sort:
    type: classifyQuestion
    label: Sort
    inputs:
      model: gpt-4o-mini
      history: 6
      userChatInput: {ref: start, output: userChatInput}
      systemPrompt: These are messages to a bicycle shop.
      agents:
        - {key: fault, value: Something is broken}
        - {key: other, value: Anything else}
    next: {fault: mechanic, other: hours}
  mechanic:
    type: chatNode
    label: Mechanic
    inputs:
      model: gpt-4o-mini
      history: 6
      userChatInput: {ref: start, output: userChatInput}
      systemPrompt: You help with faults on bicycles. Name the likeliest cause, and one thing to try.
    next: close
  hours:
    type: answerNode
    label: Opening hours
    inputs: {text: 'We are open from nine to six, Monday to Saturday.'}
    next: close
  close:
    type: answerNode
    label: Close
    inputs: {text: "Filed under: {{$sort.cqResult$}}"}
