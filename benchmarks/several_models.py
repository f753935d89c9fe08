"""The resident memory of `rlcd serve` with several adapters on one base, beside that with one.

    python benchmarks/several_models.py MODEL MODEL MODEL

Each server answers the same requests, spread over its models, and then reloads its first. The
prefix cache is off, since its budget is the same however many share it.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

REQUESTS = 12
DATA = Path(__file__).parent.parent / "data/support.jsonl"


def memory_mb(models: list[str]) -> dict[str, int]:
    """Give a server's resident MB after it has answered, and again after a reload."""
    names = [f"m{n}" for n in range(len(models))]
    line = [sys.executable, "-m", "rlcd", "serve", "--port", "0", "--cache-mb", "0"]
    line += [f"{name}={model}" for name, model in zip(names, models, strict=True)]
    states = [json.loads(each)["state"] for each in DATA.read_bytes().splitlines()[:REQUESTS]]

    def after_answering() -> int:
        for n, state in enumerate(states):
            asked = {"model": names[n % len(names)]}
            own = client.get("/v1/questions", params=asked).json()
            body = asked | {"state": state, "questions": own}
            client.post("/v1/systemone", json=body).raise_for_status()
        return psutil.Process(server.pid).memory_info().rss >> 20

    with subprocess.Popen([*line, "--api-key", "k"], stderr=subprocess.PIPE, text=True) as server:
        try:
            for said in server.stderr:
                if found := re.match(r"Serving .* at (\S+)", said):
                    break
                print(said, end="", file=sys.stderr)
            else:
                sys.exit("The server did not start.")
            options = {"headers": {"Authorization": "Bearer k"}, "timeout": 600, "trust_env": False}
            with httpx.Client(base_url=found[1], **options) as client:
                first = after_answering()
                client.post("/v1/reload", params={"model": names[0]}).raise_for_status()
                return {"started": first, "reloaded": after_answering()}
        finally:
            server.terminate()


def main(models: list[str]) -> None:
    if len(models) < 2:
        sys.exit(__doc__)
    one, several = memory_mb(models[:1]), memory_mb(models)
    ratios = {when: round(several[when] / one[when], 2) for when in one}
    print(json.dumps({"models": len(models), "one_mb": one, "all_mb": several, "ratio": ratios}))


if __name__ == "__main__":
    main(sys.argv[1:])
