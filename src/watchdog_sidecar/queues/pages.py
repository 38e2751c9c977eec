"""The HTML of `watchdog queue web`. No script reads a job, so no browser ever rounds a 64-bit id."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from html import escape
from importlib.resources import files

from watchdog_sidecar.queues import text
from watchdog_sidecar.queues.forms import Form, as_typed
from watchdog_sidecar.queues.jobs import parse_args, to_json
from watchdog_sidecar.queues.moves import Move, Request
from watchdog_sidecar.queues.operations import Result
from watchdog_sidecar.text import printable

# The script shows a notice if the page is cut off, as when the server is killed. It also reloads a page that the
# browser restores from its cache, since that page may be from before the move.
_SCRIPT = """
document.addEventListener("readystatechange", () => {
  if (document.querySelector("#end, #cut")) return;
  const last = document.body.lastElementChild.dataset.ifCut || "Reload to try again.";
  const notice = Object.assign(document.createElement("p"), {id: "cut", role: "alert"});
  notice.textContent = "The page lost its connection to `watchdog queue web`. " + last;
  document.body.append(notice);
});
addEventListener("pageshow", event => event.persisted && location.reload());
"""
CONTENT_POLICY = (
    f"default-src 'none'; script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'; "
    "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
)
HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Move Resque jobs</title>
<style>{files("watchdog_sidecar.queues").joinpath("page.css").read_text()}</style>
<script>{_SCRIPT}</script>
<body>
<h1>Move Resque jobs</h1>
"""
END = '<div id="end"></div>\n'
ERROR = HEAD.replace("%", "%%") + '<p role="alert">%(message)s.</p>' + END  # http.server fills it in


def paragraph(sentence: str, role: str = "note") -> str:
    return f'<p role="{role}">{escape(sentence)}</p>\n'


def notes(sentences: list[str]) -> str:
    return "".join(map(paragraph, sentences))


def link(form: Form, label: str) -> str:
    return f'<a href="{escape(form.url())}">{escape(printable(label))}</a>'


def back(form: Form, label: str = "Back") -> str:
    return link(form._replace(find=True, ended=None), label)


def search(form: Form, lengths: dict[str, int | None]) -> str:
    options = "".join(
        f'<option value="{escape(as_typed(name))}"{" selected" if name == form.queue else ""}>'
        f"{escape(printable(name))} ({'?' if length is None else f'{length:,}'})</option>"
        for name, length in lengths.items()
    )
    # Enter presses the first button. That is a hidden one, not Find, so that with a target Enter asks to move.
    return f"""<form id="search" class="fields">
<button hidden formnovalidate></button>
<div><label for="source">Queue</label><select id="source" name="source">{options}</select></div>
{_field("Class", "job_class", form.job_class, 'placeholder="empty lists them all"')}
{_field("Arguments", "args", form.args, 'placeholder="[42, null, &quot;pdf&quot;]"')}
<button name="find" value="1" formnovalidate>Find</button>
</form>
<p><small>Arguments are optional: a JSON array that a job's arguments begin with.
<code>null</code> in place of a whole argument matches any.</small></p>
"""


def class_choices(result: Result) -> str:
    return _choices("job_class", (as_typed(name) for name, _ in result.classes.most_common(100)))


def target_field(form: Form, queues: list[str]) -> str:
    """The target field belongs to the search form, so that Move sends the class and arguments as currently typed."""
    field = _field("Target queue", "target", form.target, 'placeholder="existing or new" required')
    return f'<div class="fields">{field}<button form="search">Move...</button></div>{_choices("target", queues)}\n'


def question(form: Form, result: Result, target: str) -> str:
    which = text.selection(form.class_name, to_json(parse_args(form.args)))
    sentence = printable(f"Move {text.jobs(result.matched)} from {form.queue} to {target}?")
    fields = "".join(f'<input type="hidden" name="{n}" value="{escape(v)}">' for n, v in form.fields().items())
    return f"""<p role="status">{escape(sentence)}<br>{escape(which)}.</p>
<p>Matching jobs that arrive in the meantime move too.</p>
<form method="post" class="fields">{fields}<button>Confirm move</button>{back(form, "Cancel")}</form>
"""


def move_heading(request: Request) -> str:
    route = printable(f"from {request.source} to {request.target}")
    return paragraph(f"{text.selection(request.job_class, request.args)}, {route}.")


def other_moves(moves: Iterable[Move]) -> str:
    items = []
    for move in moves:
        source, target, job_class, args = move.request
        form = Form(as_typed(source), as_typed(job_class), args, target, ended=move.ended_before)
        label = move.summary if move.over.is_set() else f"Moving {job_class} from {source} to {target}"
        items.append(f"<li>{link(form, label)}")
    return f'<ul aria-label="Moves">{"".join(items)}</ul>\n' if items else ""


def outcome(form: Form, move: Move) -> str:
    if move.completed:
        return paragraph(move.summary, "status") + notes(move.remarks) + link(Form(form.source), "Back to the queue")
    return paragraph(move.summary, "alert") + link(form, "Run it again")


def progress(result: Result, moving: bool = False) -> str:
    total = result.scanned + result.remaining
    bar = f'<progress value="{result.scanned}" max="{total}"></progress>' if total else "<progress></progress>"
    words = escape(text.progress(result)) if total else "Starting"
    so_far = f"At least {text.jobs(result.moved)} moved, and none is lost."
    if_cut = f"{so_far} The move goes on for as long as that command runs. Reload to see it." if moving else ""
    return f'<p class="progress" data-if-cut="{if_cut}">{bar}{words}</p>\n'


def jobs(result: Result) -> str:
    return _table("#", "Arguments", [(n, escape(text.arguments(job))) for n, job in enumerate(result.jobs, 1)])


def classes(form: Form, result: Result) -> str:
    rows = [(count, link(Form(form.source, as_typed(name)), name)) for name, count in result.classes.most_common()]
    return _table("Jobs", "Class", rows)


def _table(first: str, second: str, rows: list[tuple[int, str]]) -> str:
    body = "".join(f"<tr><td>{number:,}</td><td>{html}</td></tr>\n" for number, html in rows)
    return f"<table><thead><tr><th>{first}<th>{second}<tbody>\n{body}</table>\n" if rows else ""


def _field(label: str, name: str, value: str, attributes: str) -> str:
    return (
        f'<div><label for="{name}">{label}</label><input form="search" id="{name}" name="{name}"'
        f' value="{escape(value)}" list="{name}s" {attributes} autocomplete="off" spellcheck="false"></div>'
    )


def _choices(name: str, choices: Iterable[str]) -> str:
    options = "".join(f'<option value="{escape(choice)}">' for choice in choices)
    return f'<datalist id="{name}s">{options}</datalist>'
