export const FIRST_SANDBOX = `from withruntime import Runtime

with Runtime().sandboxes.create(labels={"task": "hello"}) as sandbox:
    print(sandbox.exec("python3 -c 'print(6*7)'").stdout)`;

export function environmentFor(secret: string): string {
  return `export RUNTIME_API_URL=${location.origin}\nexport RUNTIME_API_KEY=${secret}`;
}

export function reach(sandboxId: string): string {
  return `sandbox = Runtime().sandboxes.get("${sandboxId}")`;
}
