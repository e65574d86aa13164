# Plans a gardening job, reviews the plan up to three times, and prices it after the owner's approval.
flow: 1
nodes:
  gpt: {type: chatOpenAI, inputs: {modelName: gpt-4o-mini, temperature: 0.3}}
  memory: {type: agentMemory}
  calculator: {type: calculator, label: Calculator}
  state:
    type: seqState
    inputs:
      stateMemoryUI:
        - {key: verdict, defaultValue: none}
        - {key: notes, defaultValue: None yet.}
        - {key: reviews, defaultValue: 0}

  start:
    type: seqStart
    label: Start
    inputs: {model: {ref: gpt}, agentMemory: {ref: memory}, state: {ref: state}}
    next: planner

  planner:
    type: seqLLMNode
    inputs:
      llmNodeName: Planner
      promptValues: {notes: $flow.state.notes}
      systemMessagePrompt: |-
        You plan jobs for a small firm of gardeners.
        Turn the customer's request into a list of tasks, each with its hours. Give no prices.
        The reviewer's notes on your last plan: {notes}
    next: reviewer

  reviewer:
    type: seqLLMNode
    inputs:
      llmNodeName: Reviewer
      systemMessagePrompt: >-
        You review the latest plan for a gardening job. Accept it if it covers all that the customer
        asked for, adds nothing else, and gives believable hours. Otherwise have it revised.
      llmStructuredOutput:
        - {key: verdict, type: Enum, enumValues: "revise, accept", description: Whether the plan can be priced}
        - {key: notes, type: String, description: "What to change, in one or two sentences"}
      selectedUpdateStateMemoryTab: updateStateMemoryCode
      updateStateMemoryCode: |
        return {
          verdict: $flow.output.verdict,
          notes: $flow.output.notes,
          reviews: Number($flow.state.reviews) + 1
        }
    next: ready

  ready:
    type: seqCondition
    inputs:
      conditionName: Ready
      selectedConditionFunctionTab: conditionFunction
      conditionFunction: |
        // After three reviews the plan is priced as it is.
        if ($flow.state.verdict === "revise" && $flow.state.reviews < 3) return "Revise"
        return "Price"
    next: {Revise: revise, Price: estimator}

  revise: {type: seqLoop, inputs: {loopToName: Planner}}

  estimator:
    type: seqAgent
    inputs:
      agentName: Estimator
      tools: [{ref: calculator}]
      systemMessagePrompt: >-
        You price the latest plan at 45 an hour plus 30 for travel. Work out the total with one use of
        the calculator. Then write the customer a short, friendly quote with the tasks and the total.
      interrupt: true # Each tool call waits for approval.
      approvalPrompt: |-
        A quote is about to be priced with this sum: {tools}
        In one sentence, state the sum and ask the owner of the firm whether to go ahead.
      approveButtonText: Approve
      rejectButtonText: Reject
      updateStateMemoryUI:
        - {key: notes, value: None yet.}
        - {key: reviews, value: 0}
    next: end

  end: {type: seqEnd}
