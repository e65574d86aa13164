flow: 1
nodes:
  gpt: {type: chatOpenAI, inputs: {modelName: gpt-4o-mini}}
  memory: {type: agentMemory}
  calculator: {type: calculator, label: Calculator}
  editor:
    type: supervisor
    inputs:
      supervisorName: Editor
      model: {ref: gpt}
      agentMemory: {ref: memory}
      supervisorPrompt: You edit short guides. Ask
        {team_members} in that order, and then finish.
  researcher:
    type: worker
    inputs:
      workerName: Researcher
      supervisor: {ref: editor}
      workerPrompt: You gather the facts, one a line.
  checker:
    type: worker
    inputs:
      workerName: Checker
      supervisor: {ref: editor}
      tools: [{ref: calculator}]
      workerPrompt: You check each fact and figure.
  writer:
    type: worker
    inputs:
      workerName: Writer
      supervisor: {ref: editor}
      workerPrompt: You write the guide in 150 words.
