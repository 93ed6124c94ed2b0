"""A task with a budget: all its sandboxes together cannot cost more, and this key cannot raise the figure."""

import os
import time

from withruntime import Runtime, RuntimeAPIError

# Without a URL, this SDK would send the key to its vendor.
runtime = Runtime(base_url=os.environ["RUNTIME_API_URL"])
labels = {"task": f"report-{time.time_ns()}"}
# In microdollars. This buys a few seconds; 2_000_000 is two dollars.
limit = 20
runtime.request("POST", "/v1/budgets", body={"label": "task", "value": labels["task"], "limitMicros": limit})

try:
    for command in ["echo step one", "while :; do :; done", "echo never reached"]:
        with runtime.sandboxes.create(labels=labels, vcpu=1, memory_mib=256) as sandbox:
            print(sandbox.exec(command).stdout.strip())
except RuntimeAPIError as error:
    if error.status != 402:
        raise
    print(f"Stopped by {error.code}.")

# A list by label includes deleted sandboxes, with what they cost.
spent = sum(each.info["chargedMicros"] for each in runtime.sandboxes.list(labels=labels, include_stopped=True))
print(f"Spent {spent} of {limit} microdollars.")
