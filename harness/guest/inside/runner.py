"""Runs in the guest, as root: plays the scenarios of /mnt/plan.json side by side, and writes /mnt/results.json."""

import asyncio
import json
import os
import subprocess
import time
import traceback
from pathlib import Path

import accounts
from leaks import BEGAN

START_SECONDS = 120
# Longer than the default `boot_time`, so that every worker counts as ready when the leaks begin.
SETTLE_SECONDS = 12
ANSWER_SECONDS = 20


async def main():
    plan = json.loads(Path("/mnt/plan.json").read_text())
    scenarios = plan["scenarios"]
    for scenario in scenarios:
        for path, text in scenario["files"].items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text)
    say("preparing")
    await must(plan["prepare"])
    say("starting servers")
    await asyncio.gather(*map(start_servers, scenarios))
    say("starting watchdogs")
    for scenario in scenarios:  # in turn, or they would starve each other, and say so in their logs
        await start_watchdog(scenario)
    say("settling")
    await asyncio.sleep(SETTLE_SECONDS)
    say("playing")
    Path(BEGAN).touch()
    results = await asyncio.gather(*map(play, scenarios))
    Path("/mnt/results.json").write_text(json.dumps({s["name"]: r for s, r in zip(scenarios, results, strict=True)}))
    os.sync()


async def start_servers(scenario):
    await must(scenario["start_servers"])
    for port in {request["port"] for request in scenario["requests"]}:
        await until_it_answers(scenario, port, "/")


async def start_watchdog(scenario):
    await must(scenario["start_watchdog"])
    if scenario["watchdog_port"]:
        await until_it_answers(scenario, scenario["watchdog_port"], "/-/healthy")


async def until_it_answers(scenario, port, path):
    deadline = time.monotonic() + START_SECONDS
    while await failure(port, path):
        assert time.monotonic() < deadline, f"{scenario['name']}: no answer on port {port}"
        await asyncio.sleep(0.25)


async def play(scenario):
    began = time.monotonic()
    cgroup = accounts.ROOT / (await must(f"cd {accounts.ROOT}; echo {scenario['cgroup']}")).strip()

    async def until(at):
        await asyncio.sleep(began + at - time.monotonic())

    async def command(name, at, script):
        await until(at)
        return name, await shell(script)

    async def look(name, times):
        return name, [await until(at) or accounts.use(cgroup) for at in times]

    async def send(at, port, path, upload_seconds):
        error = await failure(port, path, upload_seconds)
        return error and f"{path} sent at {at:.1f}s, failed at {time.monotonic() - began:.1f}s: {error}"

    commands = asyncio.gather(*(command(name, *when) for name, when in scenario["commands"].items()))
    looks = asyncio.gather(*(look(name, times) for name, times in scenario["looks"].items()))
    sent = []
    for request in sorted(scenario["requests"], key=lambda request: request["at"]):
        await until(request["at"])
        sent.append(asyncio.create_task(send(**request)))
    await until(scenario["seconds"])
    errors = await asyncio.gather(*sent)
    result = {
        "commands": dict(await commands),
        "looks": dict(await looks),
        "served": errors.count(None),
        "failed": [error for error in errors if error],
        "events": accounts.events(cgroup),
        "peak": accounts.peak(cgroup),
        "metrics": await watchdog_page(scenario, "/metrics"),
        "status": await watchdog_page(scenario, "/status.json"),
        "watchdog_log": (await shell(scenario["watchdog_log"]))["output"],
        "server_log": (await shell(scenario["server_log"]))["output"],
    }
    await shell(scenario["stop"])
    say(f"{scenario['name']} is done")
    return result


async def watchdog_page(scenario, path):
    """Empty where there is no watchdog, or it has died."""
    try:
        return await fetch(scenario["watchdog_port"], path) if scenario["watchdog_port"] else ""
    except OSError:
        return ""


async def failure(port, path, upload_seconds=0):
    try:
        await fetch(port, path, upload_seconds)
    except OSError as error:
        return repr(error)


async def fetch(port, path, upload_seconds=0):
    async with asyncio.timeout(upload_seconds + ANSWER_SECONDS):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            if upload_seconds:
                writer.write(f"POST {path} HTTP/1.0\r\nContent-Length: 1\r\n\r\n".encode())
                await asyncio.sleep(upload_seconds)
                writer.write(b".")
            else:
                writer.write(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
        finally:
            writer.close()
    if head.split()[1:2] != ["200"] or not body:
        raise ConnectionError(f"the answer was {head[:40]!r}")
    return body


async def shell(script):
    process = await asyncio.create_subprocess_exec(
        "sh", "-ec", script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    text, _ = await process.communicate()
    return {"status": process.returncode, "output": text.decode(errors="replace")}


async def must(script):
    done = await shell(script)
    assert done["status"] == 0, f"{script}\n{done['output']}"
    return done["output"]


def say(text):
    with open("/dev/console", "w") as console:
        uptime, idle = map(float, Path("/proc/uptime").read_text().split())
        print(f"[{uptime:.1f}s, of which {idle:.1f}s idle] {text}", file=console)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except Exception:
        logs = subprocess.getoutput("journalctl --lines=60 --output=cat | cut -c -300; tail /var/log/pods/*/*/*.log")
        say(f"{logs}\n{traceback.format_exc()}")
