"""`watchdog init`, and `watchdog ps` without a config, beside real servers."""

import subprocess
import sys

import yaml

from harness.programs import need_module, need_program
from harness.queues import APPS, Celery
from harness.rollout import in_own_pid_namespace, listed, protect, watchdog, workers
from harness.threaded_queues import Sidekiq
from harness.waiting import wait_for
from harness.web_servers import Gunicorn


@in_own_pid_namespace
def test_gunicorn_celery_and_sidekiq_are_protected_with_no_edit(sandbox):
    web, celery, sidekiq = Gunicorn(sandbox, workers=2, adapter=False), Celery(sandbox), Sidekiq(sandbox)
    celery.start("-c", 2)
    leak = "class Leak < Mail; def perform(*job) = (@@kept = 'x' * (job.last << 20); super); end"
    sidekiq.start("-r", sandbox.write("leak.rb", f"require '{APPS}/sidekiq_jobs'\n{leak}\n"), adapter=False)
    web.post()
    celery.wait("done", celery.enqueue(0))
    wait_for(lambda: [pool["obstacle"] for pool in listed(sandbox).values()] == [""] * 3, lambda: listed(sandbox))

    init = watchdog(sandbox, "init")
    assert sorted(init.stderr.splitlines()) == [
        "celery: 2 workers; can be recycled safely",
        "gunicorn: 2 workers; can be recycled safely",
        "sidekiq: 1 worker; to check: nothing is known to replace a recycled worker. Have its parent or systemd "
        "(Restart=always) restart it, or set `max_unavailable: 100%` if nothing should",
    ]
    assert "TO DO" not in init.stdout
    dog = protect(sandbox, init.stdout)
    pools = listed(sandbox, "--config", sandbox.folder / "watchdog.yaml")
    assert {row["verdict"] for pool in pools.values() for row in pool["processes"] if row["role"] == "worker"} == {"ok"}
    assert "recycling" not in dog.log.read_text()

    sidekiq.enqueued = 100  # the two queues write to one ledger
    jobs = [(queue, queue.enqueue(mebibytes=170, name="leak")) for queue in (celery, sidekiq)]
    for _ in range(40):
        if "gunicorn: recycling" not in dog.log.read_text():
            web.post("/leak/0.2")
    for name in pools:
        wait_for(lambda name=name: f"{name}: recycling worker" in dog.log.read_text(), dog.log.read_text)
    celery.release()
    for queue, job in jobs:
        queue.wait("done", job)
    wait_for(lambda: all(f"{name}: worker " in dog.log.read_text() for name in pools), dog.log.read_text)
    assert celery.failed() == sidekiq.failed() == []


@in_own_pid_namespace
def test_a_missing_adapter_is_the_one_step_that_is_named(sandbox):
    celery = Celery(sandbox)
    celery.start("-c", 1, adapter=False)
    celery.wait("done", celery.enqueue(0))
    wait_for(lambda: "watchdog exec" in watchdog(sandbox, "ps").stdout, "its worker to count as ready")
    init = watchdog(sandbox, "init")
    [line] = init.stderr.splitlines()
    assert line.startswith("celery: 1 worker; to do: any signal that ends a pool child loses its task. Start the ")
    assert "watchdog exec -- COMMAND" in init.stdout.replace("\n    #", "")
    assert yaml.safe_load(init.stdout)["pools"]["celery"].keys() & {"max_rss", "max_uss"}


@in_own_pid_namespace
def test_two_apps_keep_their_pools_after_a_restart(sandbox):
    need_module("gunicorn")
    need_module("setproctitle")
    sandbox.write("shop.py", "app = print")
    sandbox.write("blog.py", "app = print; model = b'x' * 150 * 2**20")

    def start(name, *options, **env):
        command = [sys.executable, "-m", "gunicorn", "-b", f"unix:{name}.sock", "-w", 2, *options, f"{name}:app"]
        return sandbox.start([*command, "-e", "PASSWORD=hunter2"], env={"HOME": str(sandbox.folder), **env})

    def wait_until_ready():
        def verdicts():
            rows = (row for pool in listed(sandbox).values() for row in pool["processes"])
            return [row["verdict"] for row in rows if row["role"] == "worker"]

        wait_for(lambda: verdicts() == ["ok"] * 4, lambda: listed(sandbox))

    (sandbox.folder / "untitled").mkdir()
    sandbox.write("untitled/setproctitle.py", "raise ImportError")
    start("shop", PYTHONPATH="untitled")
    blog = start("blog", "--preload")
    wait_until_ready()
    config = watchdog(sandbox, "init").stdout
    assert "hunter2" not in config + watchdog(sandbox, "ps").stdout
    rules = {name.split("-")[1]: pool for name, pool in yaml.safe_load(config)["pools"].items()}
    assert "max_rss" in rules["shop"]
    assert "max_uss" in rules["blog"]

    blog.terminate()
    blog.wait()
    blog = start("blog", "--preload")
    wait_until_ready()
    pools = listed(sandbox, "--config", sandbox.write("watchdog.yaml", config))
    [of_blog] = (pool for name, pool in pools.items() if "blog" in name)
    assert [row["ppid"] for row in of_blog["processes"] if row["role"] == "worker"] == [blog.pid] * 2
    assert [len(workers(pool)) for pool in pools.values()] == [2, 2]


# Only the reading of the cgroup is made up, since a test must not limit a real one.
UNDER_A_CEILING = """
from watchdog_sidecar.cli import main
from watchdog_sidecar.host.procfs import Procfs
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import CGROUP

measure, limited = Procfs.measure, Containment("/shop", (Cgroup("/shop", 400 << 20, 140 << 20),), 1 << 30)
Procfs.measure = lambda *asked: limited if asked[2] is CGROUP else measure(*asked)
main()
"""


@in_own_pid_namespace
def test_a_ceiling_shows_in_both_commands(sandbox):
    Gunicorn(sandbox, workers=2).wait_ready(2)
    command = [sys.executable, "-c", UNDER_A_CEILING]
    init, ps = (subprocess.check_output([*command, name], env=sandbox.env, text=True) for name in ("init", "ps"))
    assert "a ceiling of 400 MiB, and 35% is in use" in init
    assert "max_pool_memory: 85%" in init
    assert ps.count("400 MiB") == 2


@in_own_pid_namespace
def test_a_server_that_is_still_booting_is_waited_for(sandbox):
    Gunicorn(sandbox, workers=1, adapter=False, env={"BOOT_SECONDS": "3"})
    assert watchdog(sandbox, "init").stderr == "gunicorn: 1 worker; can be recycled safely\n"


@in_own_pid_namespace
def test_with_nothing_to_find_it_says_what_it_looked_for(sandbox):
    sandbox.start(["tail", "-F", "gunicorn"])
    init, ps = watchdog(sandbox, "init"), watchdog(sandbox, "ps")
    assert (init.returncode, init.stdout, ps.returncode, ps.stdout) == (1, "", 0, "")
    assert init.stderr == ps.stderr
    assert "Looked for gunicorn, " in init.stderr


@in_own_pid_namespace
def test_an_emperor_is_no_server_of_its_own(sandbox):
    uwsgi = need_program("uwsgi_python3", "apt install uwsgi-core uwsgi-plugin-python3")
    sandbox.write("shop.py", "application = print")
    settings = f"master=true\nsocket=shop.sock\nwsgi-file={sandbox.folder}/shop.py"
    sandbox.write("shop.ini", f"[uwsgi]\n{settings}\n")
    sandbox.start([uwsgi, "--emperor", sandbox.folder / "*.ini"])
    wait_for(lambda: any(map(workers, listed(sandbox).values())), "the vassal's worker")
    assert list(yaml.safe_load(watchdog(sandbox, "init").stdout)["pools"]) == ["uwsgi"]
