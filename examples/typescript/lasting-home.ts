// A lasting home: each run gets a fresh sandbox, and finds on a volume what earlier runs left. Run it twice.

import { Runtime } from "stint-sdk";

const runtime = new Runtime();
const name = "agent-home";
const [existing] = await runtime.volumes.list({ name }).toArray();
const home = existing ?? (await runtime.volumes.create({ name, sizeMiB: 256 }));

await using sandbox = await runtime.sandboxes.create({
  volumes: [{ volumeId: home.id, path: "/home/agent" }],
  env: { HOME: "/home/agent" },
});
const { stdout } = await sandbox.exec("date >> ~/visits && wc -l < ~/visits", { check: true });
console.log(`Visit ${stdout.trim()}.`);

// The sandbox is deleted here. The volume stays, and is billed, until `stint volume rm` or volumes.delete().
