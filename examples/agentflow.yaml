# A supervisor pattern in Agentflow V2: a lead assigns tasks to two agents until the day trip is planned.
flow: 1
nodes:
  startAgentflow_0:
    type: startAgentflow
    label: Start
    inputs:
      startInputType: chatInput
      startState: [{key: next, value: ""}, {key: task, value: ""}]
    next: llmAgentflow_0
  llmAgentflow_0:
    type: llmAgentflow
    label: Trip Lead
    inputs:
      llmModel: chatOpenAI
      llmModelConfig: {modelName: gpt-4o-mini}
      llmMessages:
        - role: system
          content: >-
            You lead a team that plans day trips. ROUTE works out the stops, and BUDGET adds up the
            cost. Choose who works next and give them one task. Choose FINISH when the plan has both.
      llmEnableMemory: true
      llmStructuredOutput:
        - key: next
          type: enum
          enumValues: ROUTE, BUDGET, FINISH
          description: Who works next
        - {key: task, type: string, description: What they are to do}
      llmUpdateState:
        - {key: next, value: "{{ output.next }}"}
        - {key: task, value: "{{ output.task }}"}
    next: conditionAgentflow_0
  conditionAgentflow_0:
    type: conditionAgentflow
    label: Who is next?
    inputs:
      conditions:
        - type: string
          value1: "{{ $flow.state.next }}"
          operation: equal
          value2: ROUTE
        - type: string
          value1: "{{ $flow.state.next }}"
          operation: equal
          value2: BUDGET
    next: {"0": agentAgentflow_0, "1": agentAgentflow_1, Else: llmAgentflow_1}
  agentAgentflow_0:
    type: agentAgentflow
    label: Route
    inputs:
      agentModel: chatOpenAI
      agentModelConfig: {modelName: gpt-4o-mini}
      agentMessages:
        - role: system
          content: You choose the stops of a day trip, with a time for each.
      agentEnableMemory: true
      agentUserMessage: "{{ $flow.state.task }}"
    next: loopAgentflow_0
  agentAgentflow_1:
    type: agentAgentflow
    label: Budget
    inputs:
      agentModel: chatOpenAI
      agentModelConfig: {modelName: gpt-4o-mini}
      agentMessages:
        - role: system
          content: You add up what a day trip costs. Use the calculator for **every** sum.
      agentEnableMemory: true
      agentTools:
        - agentSelectedTool: calculator
          agentSelectedToolRequiresHumanInput: false
      agentUserMessage: "{{ $flow.state.task }}"
    next: loopAgentflow_1
  loopAgentflow_0:
    type: loopAgentflow
    label: Back from Route
    inputs: {loopBackToNode: {ref: llmAgentflow_0}, maxLoopCount: 4}
  loopAgentflow_1:
    type: loopAgentflow
    label: Back from Budget
    inputs: {loopBackToNode: {ref: llmAgentflow_0}, maxLoopCount: 4}
  llmAgentflow_1:
    type: llmAgentflow
    label: Itinerary
    inputs:
      llmModel: chatOpenAI
      llmModelConfig: {modelName: gpt-4o-mini}
      llmMessages:
        - role: system
          content: You write the finished plan as a short itinerary, with its total cost.
      llmEnableMemory: true
      llmUserMessage: 'The request was: {{ question }}'
