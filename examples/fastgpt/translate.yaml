# A parallel run: one translation for each language.
flow: 1
config:
  variables:
    - key: languages
      label: languages
      type: custom
      valueType: arrayString
      defaultValue: '["French", "German", "Japanese"]'
nodes:
  start: {type: workflowStart, label: Start, next: each}
  each:
    type: parallelRun
    label: Each language
    inputs: {loopInputArray: {variable: languages}}
    outputs: {parallelSuccessResults: ""}
    next: join
    nodes:
      language:
        type: loopStart
        label: Language
        outputs: {loopStartInput: ""}
        next: translate
      translate:
        type: chatNode
        label: Translator
        inputs:
          model: gpt-4o-mini
          history: 0
          userChatInput: {ref: start, output: userChatInput}
          isResponseAnswerText: false
          systemPrompt: Translate the user's text into {{$language.loopStartInput$}}. Give only the translation.
        next: label
      label:
        type: textEditor
        label: Label
        inputs:
          system_textareaInput: "{{$language.loopStartInput$}}: {{$translate.answerText$}}"
        next: end
      end:
        type: loopEnd
        label: End
        inputs: {loopEndInput: {ref: label, output: system_text}}
  join:
    type: code
    label: Join
    inputs:
      codeType: js
      code: |-
        function main({ lines }) {
          return { text: lines.join('\n') };
        }
      lines: {ref: each, output: parallelSuccessResults}
    ports: {lines: {type: arrayString}}
    outputs: {text: ""}
    next: show
  show:
    type: answerNode
    label: Show
    inputs: {text: {ref: join, output: text}}
