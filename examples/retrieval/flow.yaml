# Returns the two passages of the documents that best match the question.
flow: 1
nodes:
  recursiveCharacterTextSplitter_0:
    type: recursiveCharacterTextSplitter
    label: Splitter
    inputs: {chunkSize: 120, chunkOverlap: 0}
  folderFiles_0:
    type: folderFiles
    label: Island guide
    output: document
    inputs:
      folderPath: /srv/island
      textSplitter: {ref: recursiveCharacterTextSplitter_0}
  openAIEmbeddings_0:
    type: openAIEmbeddings
    label: Embeddings
    inputs: {modelName: text-embedding-3-small}
  memoryVectorStore_0:
    type: memoryVectorStore
    label: Store
    output: vectorStore
    inputs:
      document: [{ref: folderFiles_0}]
      embeddings: {ref: openAIEmbeddings_0}
  customRetriever_0:
    type: customRetriever
    label: Best passages
    output: text
    inputs:
      vectorStore: {ref: memoryVectorStore_0}
      topK: 2
      resultFormat: "{{context}} ({{metadata.source}}, line {{metadata.loc.lines.from}})"
  customFunction_0:
    type: customFunction
    label: Answer
    output: EndingNode
    inputs:
      functionInputVariables: {passages: {ref: customRetriever_0}}
      javascriptFunction: return $passages.trim()
