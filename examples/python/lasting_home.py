"""A lasting home: each run gets a fresh sandbox, and finds on a volume what earlier runs left. Run it twice."""

import os

from withruntime import Runtime

# Without a URL, this SDK would send the key to its vendor.
runtime = Runtime(base_url=os.environ["RUNTIME_API_URL"])
name = "agent-home"
home = next(iter(runtime.volumes.list(name=name)), None) or runtime.volumes.create(256, name=name)

mount = {"volume_id": home["id"], "path": "/home/agent"}
with runtime.sandboxes.create(volumes=[mount], env={"HOME": "/home/agent"}) as sandbox:
    visits = sandbox.exec("date >> ~/visits && wc -l < ~/visits", check=True).stdout
    print(f"Visit {visits.strip()}.")

# The sandbox is deleted by now. The volume stays, and is billed, until `stint volume rm` or volumes.delete().
