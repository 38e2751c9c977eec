"""The HTML of `watchdog queue web`. It has no script, so no browser ever rounds a 64-bit id."""

from html import escape
from typing import NamedTuple
from urllib.parse import urlencode

from watchdog_sidecar.queues import text
from watchdog_sidecar.queues.operations import Result
from watchdog_sidecar.text import printable

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Move Resque jobs</title>
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
  body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
  h1 { font-size: 1.5rem }
  form { display: flex; flex-wrap: wrap; gap: .75rem; align-items: end; margin: 1rem 0 }
  form div { display: grid; flex: 0 1 16rem; min-width: 0 }
  label { font-size: .875rem }
  input, select, button { font: inherit; height: 2.4rem; padding: 0 .6rem; box-sizing: border-box }
  input, select { width: 100% }
  form a { line-height: 2.4rem }
  table { border-collapse: collapse; width: 100% }
  th, td { text-align: left; vertical-align: top; padding: .25rem .5rem; border-bottom: 1px solid #8884 }
  tr > :first-child { width: 2.5rem }
  tr > :nth-child(2) { width: 25% }
  td { font-family: ui-monospace, monospace; font-size: .875rem }
  [role=status] { font-weight: 600 }
  [role=alert] { border-left: 4px solid #d33; background: #d332; padding: .5rem .75rem }
  .progress:not(:last-child) { display: none }
</style>
<body>
<h1>Move Resque jobs</h1>
"""


class Form(NamedTuple):
    source: str = ""
    job_class: str = ""
    args: str = ""
    target: str = ""


def paragraph(sentence: str, role: str = "note") -> str:
    return f'<p role="{role}">{escape(sentence)}</p>\n'


def notes(sentences: list[str]) -> str:
    return "".join(map(paragraph, sentences))


def search(form: Form, lengths: dict[str, int], classes: list[str]) -> str:
    options = "".join(
        f'<option value="{escape(name)}"{" selected" if name == form.source else ""}>'
        f"{escape(printable(name))} ({length:,})</option>"
        for name, length in lengths.items()
    )
    return f"""<form>
<div><label for="source">Queue</label><select id="source" name="source" required>{options}</select></div>
{_field("Class", "job_class", form.job_class, classes, 'placeholder="ReportJob" required')}
{_field("Arguments", "args", form.args, [], 'placeholder="[42, null, &quot;pdf&quot;]"')}
<button>Find</button>
</form>
<p><small>Arguments are optional: a JSON array that a job's arguments begin with.
<code>null</code> matches anything.</small></p>
"""


def choose_target(form: Form, queues: list[str]) -> str:
    others = [name for name in queues if name != form.source]
    field = _field("Target queue", "target", form.target, others, 'placeholder="existing or new" required')
    return f"<form>{_hidden(form, 'source', 'job_class', 'args')}{field}<button>Move...</button></form>\n"


def confirm(form: Form, result: Result, target: str) -> str:
    question = printable(f"Move {text.jobs(result.matched)} from {form.source} to {target}?")
    return f"""{paragraph(question, "status")}
<p>Matching jobs that arrive in the meantime move too.</p>
<form method="post">{_hidden(form, *form._fields)}<button>Confirm move</button>{back(form, "Cancel")}</form>
"""


def table(result: Result) -> str:
    rows = "".join(
        f"<tr><td>{number}<td>{escape(printable(job.job_class))}<td>{escape(text.arguments(job))}\n"
        for number, job in enumerate(result.jobs, 1)
    )
    return f"<table><thead><tr><th>#<th>Class<th>Arguments<tbody>\n{rows}</table>\n"


def progress(result: Result) -> str:
    bar = f'<progress value="{result.scanned}" max="{result.scanned + result.remaining}"></progress>'
    return f'<p class="progress">{bar} {escape(text.progress(result))}</p>\n'


def back(form: Form, label: str) -> str:
    return f'<a href="?{escape(urlencode(form._replace(target="")._asdict()))}">{label}</a>'


def _field(label: str, name: str, value: str, choices: list[str], attributes: str) -> str:
    options = "".join(f'<option value="{escape(choice)}">' for choice in choices)
    return (
        f'<div><label for="{name}">{label}</label>'
        f'<input id="{name}" name="{name}" value="{escape(value)}" list="{name}s" {attributes}'
        f' autocomplete="off" spellcheck="false"><datalist id="{name}s">{options}</datalist></div>'
    )


def _hidden(form: Form, *names: str) -> str:
    return "".join(f'<input type="hidden" name="{n}" value="{escape(getattr(form, n))}">' for n in names)
