// Runs one `HttpAgent` per thread. Each line of stdin is a run, and each line of stdout is the agent after that run.
const {HttpAgent} = require(process.argv[2]);
const {randomUUID} = require("node:crypto");
const {createInterface} = require("node:readline");

const agents = new Map();

async function runAgent({url, threadId, question, parameters}) {
  const agent = agents.get(url + threadId) ?? new HttpAgent({url, threadId});
  agents.set(url + threadId, agent);
  if (question !== null) agent.addMessage({id: randomUUID(), role: "user", content: question});
  const events = [];
  const warnings = [];
  console.warn = (...parts) => warnings.push(parts.join(" "));
  let error = null;
  try {
    await agent.runAgent(parameters, {onEvent: ({event}) => void events.push(event)});
  } catch (failure) {
    error = {message: failure.message, status: failure.status, payload: failure.payload};
  }
  return {events, warnings, error, messages: agent.messages, state: agent.state, interrupts: agent.pendingInterrupts};
}

(async () => {
  for await (const line of createInterface({input: process.stdin})) {
    console.log(JSON.stringify(await runAgent(JSON.parse(line))));
  }
})();
