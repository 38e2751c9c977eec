import pytest

from tests.queues.store import active_job, job

pytest.importorskip("redis", reason="needs redis-py: pip install '.[redis]'")

from watchdog_sidecar.queues.errors import Refused
from watchdog_sidecar.queues.jobs import ACTIVE_JOB, MAX_DEPTH, Pattern, parse_args, parse_job


@pytest.mark.parametrize("make", [job, active_job])
@pytest.mark.parametrize(
    ("typed", "args", "expected"),
    [
        ("", [1], True),
        (" [42] ", [42, "pdf"], True),
        ('[42, null, "pdf"]', [42, {"any": 1}, "pdf"], True),
        ('[42, null, "pdf"]', [42, None, "csv"], False),
        ("[42, null]", [42], False),
        ("[42]", ["42"], False),
        ("[42]", [42.0], True),
        ("[1]", [True], False),
        ("[[false]]", [[0]], False),
        ("[9007199254740993]", [9007199254740993], True),
        ("[9007199254740993]", [9007199254740992], False),
        ("[18446744073709551615]", [18446744073709551614], False),
        ('[{"a": 1, "b": 2}]', [{"b": 2, "a": 1}], True),
        ('[{"a": 1}]', [{"a": 1, "b": 2}], False),
        ('[{"a": null}]', [{"a": 1}], False),
        ("[[1]]", [[1, 2]], False),
        ("[[]]", [{}], False),
        ('["é"]', ["é"], True),
    ],
)
def test_arguments_match_as_a_prefix_of_json_values(make, typed, args, expected):
    assert Pattern("Report", parse_args(typed)).matches(parse_job(make("Report", *args))) is expected


@pytest.mark.parametrize("other", ["ReportJob", "report", "Admin::Report"])
def test_the_class_is_exact(other):
    assert not Pattern("Report", []).matches(parse_job(job(other, "Report")))


def test_active_jobs_type_notes_are_not_part_of_a_hash():
    args = {"format": "pdf", "_aj_symbol_keys": ["format"]}
    assert Pattern("Report", [{"format": "pdf"}]).matches(parse_job(active_job("Report", args)))
    assert Pattern("Report", [args]).matches(parse_job(active_job("Report", args)))
    assert not Pattern("Report", [{"format": "pdf"}]).matches(parse_job(job("Report", args)))


@pytest.mark.parametrize("payload", [b'{"class":"A"}', b'{"class":"A","args":null}'])
def test_arguments_may_be_absent(payload):
    assert parse_job(payload).args == []


@pytest.mark.parametrize(
    "payload",
    [
        *[b"", b"{", b"null", b"[]", b'"class"', b"{}", b'{"class":1}', b'{"class":"A","args":{}}'],
        *[b'{"class":"A","args":["\xff"]}', b'{"class":"A","args":[NaN]}', b'{"class":"A"} x'],
        *[job(ACTIVE_JOB), job(ACTIVE_JOB, "text"), job(ACTIVE_JOB, {})],
        pytest.param(b"[" * 200_000, id="deep"),
    ],
)
def test_malformed(payload):
    assert parse_job(payload) is None


def test_only_an_active_jobs_own_queue_name_changes():
    template = (
        ' { "queue_name":"old", "args" : [ {"arguments":[{"queue_name":"old"}, 1.10, 1e2, "\\u00e9é}"],\n'
        '"job_class":"queue_name", "queue_name" : %s }, {"queue_name":"old"} ], "class":"%s"}'
    )
    before, after = ((template % (name, ACTIVE_JOB)).encode() for name in ['"old"', '"n\\"ew"'])
    assert parse_job(before).payload_for('n"ew') == after


@pytest.mark.parametrize(
    "fields",
    [
        '"job_class":"A","provider_job_id":null,"queue_name":%s,"arguments":[]',
        '"job_class":"A","queue_name":%s,"arguments":[{"queue_name":"old"}]',
        '"job_class":"A","queue_name":"old","queue_name":%s',
        '"job_class":"A","queue_name":"old","queue\\u005fname":%s',
        '"job_class":"A\\",\\"queue_name\\":\\"old","queue_name":%s',
    ],
)
def test_the_queue_name_in_a_payload_that_begins_as_rails_writes_it(fields):
    before, after = (f'{{"class":"{ACTIVE_JOB}","args":[{{{fields % name}}}]}}' for name in ['"old"', '"new"'])
    assert parse_job(before.encode()).payload_for("new") == after.encode()


def test_the_deepest_payload_can_be_matched_and_moved_and_a_deeper_one_is_malformed():
    args = parse_args("[" * (MAX_DEPTH - 3) + "]" * (MAX_DEPTH - 3))  # the wrapper adds three levels
    deepest = parse_job(active_job("A", *args))
    assert Pattern("A", args).matches(deepest)
    assert deepest.payload_for("new") == active_job("A", *args, queue="new")
    assert parse_job(active_job("A", args)) is None
    assert parse_job(job("A", *[[]] * 1000))


@pytest.mark.parametrize("payload", [job("A", {"queue_name": "old"}), job(ACTIVE_JOB, {"job_class": "A"})])
def test_other_payloads_do_not_change(payload):
    assert parse_job(payload).payload_for("new") == payload


@pytest.mark.parametrize("typed", ["42", "42, 43", "['pdf']", "[nil]", "[NaN]", "[\u201cpdf\u201d]", "{}"])
def test_arguments_that_are_no_json_array_are_refused(typed):
    with pytest.raises(Refused, match="must be a JSON array"):
        parse_args(typed)
