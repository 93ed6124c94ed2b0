export const FIRST_SANDBOX = `from withruntime import Runtime

with Runtime().sandboxes.create(labels={"task": "hello"}) as sandbox:
    print(sandbox.exec("python3 -c 'print(6*7)'").stdout)`;

export function environmentFor(secret: string): string {
  return `export RUNTIME_API_URL=${location.origin}\nexport RUNTIME_API_KEY=${secret}`;
}

export function reach(sandboxId: string): string {
  return `sandbox = Runtime().sandboxes.get("${sandboxId}")`;
}

/** A command of the host's CLI, for this account. */
export function onHost(command: string, account: string): string {
  const quoted = `'${account.replaceAll("'", String.raw`'\''`)}'`;
  return `sudo stint ${command}${account === "default" ? "" : ` --account=${quoted}`}`;
}
