// A task with a budget: all its sandboxes together cannot cost more, and this key cannot raise the figure.

import { Runtime, SpendingLimitError } from "stint-sdk";

const runtime = new Runtime();
const labels = { task: `report-${Date.now()}` };
// In microdollars. This buys a few seconds; 2_000_000 is two dollars.
const limitMicros = 20;
await runtime.budgets.set({ label: "task", value: labels.task, limitMicros });

try {
  for (const command of ["echo step one", "while :; do :; done", "echo never reached"]) {
    await using sandbox = await runtime.sandboxes.create({ labels, vcpu: 1, memoryMiB: 256 });
    console.log((await sandbox.exec(command)).stdout.trim());
  }
} catch (error) {
  if (!(error instanceof SpendingLimitError)) throw error;
  console.log(`Stopped by ${error.code}.`);
}

// A list by label includes deleted sandboxes, with what they cost.
let spent = 0;
for await (const { info } of runtime.sandboxes.list({ labels, includeStopped: true })) spent += info.chargedMicros;
console.log(`Spent ${spent} of ${limitMicros} microdollars.`);
