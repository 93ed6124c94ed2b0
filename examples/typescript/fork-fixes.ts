// Trying several fixes at once: prepare one sandbox, fork it for each fix, and keep the fix that passes.

import { Sandbox } from "stint-sdk";

const file = "/workspace/stats.py";
const broken = "def median(values):\n    return values[len(values) // 2]\n";
const test = ["python3", "-B", "-c", "from stats import median; assert median([9, 1, 4]) == 4"];
const fixes = ["values[0]", "sorted(values)[len(values) // 2]", "sum(values) / len(values)"];

await using base = await Sandbox.create();
await base.files.write(file, broken);

const copies = await base.fork({ count: fixes.length });
const trials = await Promise.all(
  copies.map(async (made, index) => {
    await using copy = made;
    const fix = fixes[index] ?? "";
    const source = (await copy.files.readText(file)).replace("values[len(values) // 2]", fix);
    await copy.files.write(file, source);
    return { fix, source, passes: (await copy.exec(test)).exitCode === 0 };
  }),
);
for (const { fix, passes } of trials) console.log(`${passes ? "pass" : "fail"}: ${fix}`);

const winner = trials.find(({ passes }) => passes);
if (winner) await base.files.write(file, winner.source);
console.log(`The original now ${(await base.exec(test)).exitCode === 0 ? "passes" : "fails"}.`);
