# A cooking assistant that remembers the last 20 exchanges of its session.
flow: 1
nodes:
  gpt: {type: chatOpenAI, inputs: {modelName: gpt-4o-mini, temperature: 0.7}}
  memory: {type: bufferWindowMemory, inputs: {k: 20}}
  chat:
    type: conversationChain
    label: Conversation Chain
    inputs:
      model: {ref: gpt}
      memory: {ref: memory}
      systemMessagePrompt: >-
        You help someone decide what to cook. Keep in mind what they have told you about their kitchen,
        their tastes and their allergies, and never ask for it twice. Suggest one dish at a time, in a
        few sentences, and give the recipe when they ask for it.
