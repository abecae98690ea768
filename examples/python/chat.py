"""A front end: it sends what the user typed to the assistant, and prints the reply."""

import os
import sys
import uuid

import httpx

message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": sys.argv[1]}]}
reply = httpx.post(
    "http://127.0.0.1:8700/agents/assistant/",
    headers={
        "Authorization": f"Bearer {os.environ['TOKEN']}",  # who the user is
        "X-API-Key": os.environ["CHAT_KEY"],  # that a person typed this, and will read the reply
        "A2A-Version": "1.0",
    },
    json={"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}},
    timeout=120,
)
answer = reply.json()
if "error" in answer:
    sys.exit(answer["error"]["message"])
task = answer["result"]["task"]
last = task["artifacts"][-1] if "artifacts" in task else task["status"]["message"]
for part in last["parts"]:
    print(part.get("text", "").strip())
