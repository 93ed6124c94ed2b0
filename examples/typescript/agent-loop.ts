// An agent loop: the model chooses a command, the sandbox runs it, and a step limit ends a model that never stops.

import { Sandbox } from "stint-sdk";

interface Step {
  command: string;
  output: string;
}

/** To use a real model, write one of these that calls it. */
type Model = (task: string, steps: Step[]) => Promise<{ command: string } | { answer: string }>;

async function runAgent(task: string, model: Model, maxSteps: number): Promise<string> {
  // The time limit cleans up even if this program is killed.
  await using sandbox = await Sandbox.create({
    timeoutSeconds: 900,
    onLeaseEnd: "delete",
    network: { internet: false },
  });
  const steps: Step[] = [];
  while (steps.length < maxSteps) {
    const move = await model(task, steps);
    if ("answer" in move) return move.answer;
    const { exitCode, stdout, stderr, timedOut } = await sandbox.exec(move.command, { timeoutMs: 30_000 });
    const failure = timedOut ? "[timed out]" : exitCode === 0 ? "" : `[exit ${String(exitCode)}]`;
    steps.push({ command: move.command, output: (stdout + stderr + failure).slice(-2_000) });
    console.log(`$ ${move.command}`);
  }
  return `Gave up after ${maxSteps} steps.`;
}

/** Stands in for a model: runs these commands, then answers with the last one's output. */
function scripted(...commands: string[]): Model {
  return (_task, steps) => {
    const command = commands[steps.length];
    return Promise.resolve(command ? { command } : { answer: steps.at(-1)?.output.trim() ?? "" });
  };
}

const task = "How many primes are there below 1000?";
const capable = scripted("seq 2 999 | factor > factors", "grep -c '^[0-9]*: [0-9]*$' factors");
const stuck: Model = () => Promise.resolve({ command: "ls" });
console.log(await runAgent(task, capable, 10));
console.log(await runAgent(task, stuck, 3));
