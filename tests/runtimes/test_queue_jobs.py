"""Limits on one job, with the real watchdog beside real workers."""

import signal

import pytest

from harness.queues import RQ, Celery, Resque, need_gem, wait_report
from harness.sandbox import alive

FORKING = {
    "resque": (Resque, {}),
    "resque without the adapter": (Resque, {"adapter": False}),
    "rq": (RQ, {}),
    "rq without the adapter": (RQ, {"adapter": False}),
    "rq SpawnWorker": (RQ, {"worker": "SpawnWorker"}),
}


def forking(*names):
    return pytest.mark.parametrize(("kind", "options"), [FORKING[name] for name in names], ids=names)


def wait_failed(watchdog, queue, *jobs):
    watchdog.wait(lambda: len(queue.failed()) >= len(jobs), f"jobs {jobs} to fail")
    assert sorted(queue.failed()) == list(jobs)


@forking(*FORKING)
def test_each_class_has_its_own_limits_and_only_the_job_is_ended(sandbox, kind, options):
    queue = kind(sandbox)
    worker = queue.start(**options)
    strict = {queue.class_name("mail"): {"max_job_rss": "120MiB"}, queue.class_name("leak"): {"max_job_time": "1s"}}
    watchdog = queue.watch(worker, jobs=strict)

    large, slow = queue.enqueue(mebibytes=150), queue.enqueue(name="leak")
    queue.wait("done", queue.enqueue(1.5, mebibytes=150, name="report"))
    wait_failed(watchdog, queue, large, slow)
    assert worker.poll() is None
    assert [watchdog.metric("recycles_total", reason=reason) for reason in ("job_rss", "job_time")] == [1, 1]
    assert watchdog.metric("signals_total") == watchdog.metric("signals_total", signal="KILL") == 2
    assert f" 120 MiB ({queue.class_name('mail')}); sent KILL" in watchdog.log


@pytest.mark.parametrize("kind", [Resque, RQ])
@pytest.mark.parametrize("key", ["max_rss", "max_uss"])
def test_a_runaway_job_is_ended_at_twice_the_workers_limit(sandbox, kind, key):
    queue = kind(sandbox)
    worker = queue.start()
    watchdog = queue.watch(worker, **{key: "100MiB"})
    runaway = queue.enqueue(mebibytes=220)
    queue.wait("done", queue.enqueue(0.5, mebibytes=110))
    wait_failed(watchdog, queue, runaway)
    assert worker.poll() is None


def test_a_program_that_a_job_runs_counts_only_where_a_job_limit_is_written(sandbox):
    queue = RQ(sandbox)
    worker = queue.start()
    watchdog = queue.watch(worker, max_rss="80MiB")
    program = sandbox.adopt(queue.wait("started", job := queue.enqueue(mebibytes=180, name="delegate")))
    watchdog.wait_polls()
    assert alive(program)
    watchdog.stop()

    watchdog = queue.watch(worker, max_job_rss="160MiB")
    wait_failed(watchdog, queue, job)
    watchdog.wait(lambda: not alive(program), "the program to end with its job")
    growing = queue.enqueue(mebibytes=180, name="delegate")
    wait_failed(watchdog, queue, job, growing)


def test_an_rq_job_without_a_name_gets_the_most_lenient_limit(sandbox):
    queue = RQ(sandbox, titles=False)
    worker = queue.start(adapter=False)
    limits = {"max_job_rss": "100MiB", "jobs": {"jobs.report": {"max_job_rss": "250MiB"}}}
    watchdog = queue.watch(worker, boot_time="1s", **limits)
    spared, runaway = queue.enqueue(mebibytes=120, name="report"), queue.enqueue(3600, mebibytes=260)
    queue.wait("started", spared)
    watchdog.wait_log("a job has no name.* `watchdog exec -- COMMAND`")
    queue.release()
    queue.wait("done", spared)
    wait_failed(watchdog, queue, runaway)


@pytest.mark.parametrize(("kind", "arguments"), [(Resque, []), (RQ, ["--config", "jobs"])])
def test_a_job_is_not_blamed_for_its_workers_excess(sandbox, kind, arguments):
    queue = kind(sandbox)
    queue.env["BALLAST"] = "200"
    worker = queue.start(*arguments)
    queue.wait("started", queue.enqueue(mebibytes=10))
    watchdog = queue.watch(worker, max_rss="150MiB", max_job_rss="200MiB")
    wait_report(sandbox, worker.pid, draining=1, busy=1)
    watchdog.wait(lambda: watchdog.metric("pool_rss_bytes") > 400 << 20, "a look at the job")
    queue.release()
    assert worker.wait() == 0
    queue.assert_all_done_once()
    assert watchdog.metric("recycles_total") == watchdog.metric("recycles_total", reason="rss") == 1


def test_job_stop_lets_a_resque_job_rescue_term(sandbox):
    queue = Resque(sandbox)
    watchdog = queue.watch(queue.start(TERM_CHILD="1"), max_job_time="1s", job_stop=["TERM", "50s", "KILL"])
    wait_failed(watchdog, queue, queue.enqueue())
    assert b"Resque::TermException" in queue.redis.lindex("resque:failed", 0)
    assert watchdog.metric("signals_total", signal="KILL") == 0


def test_job_stop_goes_on_to_kill_a_job_that_ignores_term(sandbox):
    queue = Resque(sandbox)
    worker = queue.start()
    watchdog = queue.watch(worker, max_job_time="500ms", job_stop=["TERM x2 every 100ms", "KILL"])
    wait_failed(watchdog, queue, queue.enqueue())
    assert [watchdog.metric("signals_total", signal=name) for name in ("TERM", "KILL")] == [2, 1]
    assert wait_report(sandbox, worker.pid, busy=0, done=1).get("draining") is None


def test_classes_are_seen_through_active_job(sandbox):
    need_gem("active_job", "activejob")
    queue = Resque(sandbox)
    worker = queue.start(ACTIVE_JOB="1")
    watchdog = queue.watch(worker, max_job_rss="120MiB", jobs={"ExportJob": {"max_job_rss": "off"}})
    large = queue.enqueue(mebibytes=150, name="InvoiceJob")
    queue.wait("done", queue.enqueue(0.5, mebibytes=150, name="ExportJob"))
    wait_failed(watchdog, queue, large)


def test_active_job_without_the_adapter_spares_every_class_and_names_the_line(sandbox):
    need_gem("active_job", "activejob")
    queue = Resque(sandbox)
    worker = queue.start(ACTIVE_JOB="1", adapter=False)
    watchdog = queue.watch(worker, boot_time="1s", jobs={"InvoiceJob": {"max_job_rss": "100MiB"}})
    queue.wait("started", queue.enqueue(mebibytes=150, name="ExportJob"))
    watchdog.wait_log('a job has no name.*require "watchdog_sidecar/resque"')
    queue.release()
    queue.assert_all_done_once()


def test_a_resque_job_that_changes_its_title_is_still_a_job(sandbox):
    queue = Resque(sandbox)
    worker = queue.start(adapter=False)
    watchdog = queue.watch(worker, max_job_time="1s")
    wait_failed(watchdog, queue, queue.enqueue(name="retitled"))
    assert worker.poll() is None


@pytest.mark.parametrize("adapter", [True, False])
def test_with_several_jobs_per_fork_each_is_judged_by_itself(sandbox, adapter):
    need_gem("resque-multi-job-forks", "resque-multi-job-forks")
    queue = Resque(sandbox)
    limits = {"Mail": {"max_job_rss": "120MiB"}, "Report": {"max_job_time": "1s"}}
    watchdog = queue.watch(queue.supervise(1, JOBS_PER_FORK="100", adapter=adapter), jobs=limits)
    fork = queue.wait("done", queue.enqueue(0, name="report"))
    queue.enqueue(1.5, mebibytes=150, name="leak")
    assert queue.wait("done", queue.enqueue(1.5)) == fork
    assert not queue.failed()
    queue.enqueue(name="report")
    watchdog.wait_log(rf"ending job process {fork} .*\(Report\)")


@pytest.mark.parametrize(("kind", "options"), [(Resque, {"FORK_PER_JOB": "false"}), (RQ, {"worker": "SimpleWorker"})])
def test_a_hung_job_without_a_process_of_its_own_ends_its_worker(sandbox, kind, options):
    queue = kind(sandbox)
    worker = queue.start(**options)
    queue.wait("started", queue.enqueue())
    watchdog = queue.watch(worker, max_job_time="500ms")
    assert worker.wait() == -signal.SIGKILL
    watchdog.wait_log("with 1 job interrupted")


def test_a_hung_celery_task_ends_its_child_alone(sandbox):
    queue = Celery(sandbox)
    main = queue.start("-c", 2)
    watchdog = queue.watch(main, jobs={"jobs.mail": {"max_job_time": "1s"}})
    bystander = sandbox.adopt(queue.wait("started", queue.enqueue(name="report")))
    wait_failed(watchdog, queue, queue.enqueue())
    assert alive(bystander)
    queue.release()
    queue.wait("done", 1)


def test_the_task_after_a_leaky_one_is_not_blamed(sandbox):
    queue = Celery(sandbox)
    watchdog = queue.watch(queue.start("-c", 1), jobs={"jobs.mail": {"max_job_rss": "150MiB"}})
    child = queue.wait("done", queue.enqueue(0))
    watchdog.wait_metric("jobs_total", 1)
    # The leak and the start of the next task fall between two looks.
    watchdog.process.send_signal(signal.SIGSTOP)
    queue.enqueue(0, mebibytes=200, name="leak")
    queue.wait("started", innocent := queue.enqueue(2))
    watchdog.process.send_signal(signal.SIGCONT)
    assert queue.wait("done", innocent) == child
    watchdog.wait_metric("jobs_total", 3)
    assert watchdog.metric("signals_total") == 0
    wait_failed(watchdog, queue, queue.enqueue(mebibytes=200))


def test_a_task_is_not_blamed_for_one_that_runs_beside_it(sandbox):
    queue = Celery(sandbox)
    watchdog = queue.watch(queue.start("-P", "threads", "-c", 2), jobs={"jobs.mail": {"max_job_rss": "150MiB"}})
    queue.wait("started", queue.enqueue())
    queue.wait("done", queue.enqueue(0.5, mebibytes=200, name="leak"))
    watchdog.wait_metric("jobs_total", 1)
    queue.release()
    watchdog.wait_metric("jobs_total", 2)
    assert watchdog.metric("signals_total") == 0


def test_job_limits_without_celerys_adapter_say_how_to_add_it(sandbox):
    queue = Celery(sandbox)
    watchdog = queue.watch(queue.start("-c", 1, adapter=False), max_job_time="1s", boot_time="1s")
    watchdog.wait_log("limits on them cannot apply.* `watchdog exec -- COMMAND`")
