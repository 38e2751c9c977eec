"""A status as one HTML page, which loads nothing else and reads well without its script."""

import re
from collections.abc import Iterable
from html import escape

from watchdog_sidecar.report import status_words as words
from watchdog_sidecar.report.status_words import Row
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import show_duration, show_size

_WIDTH, _HEIGHT = 160, 30
_NEAR = 0.85  # of its limit

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; connect-src 'self'; img-src data:;
    style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>watchdog-sidecar</title>
<style>
  :root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
    --dim: #5d6672; --calm: #2468c8; --warn: #a65a00; --bad: #c62f2f }
  @media (prefers-color-scheme: dark) { :root { --dim: #a0a8b3; --calm: #6aa7ff; --warn: #f0a640; --bad: #ff7b72 } }
  body { max-width: 76rem; margin: 1.5rem auto; padding: 0 1rem }
  h1 { font-size: 1.4rem; margin: 0 }
  h2 { font-size: 1.15rem; margin: 1.75rem 0 .5rem }
  h2, p { overflow-wrap: anywhere }
  small { font-size: 1rem; font-weight: 400; margin-left: .5rem }
  small, th { color: var(--dim) }
  a { color: var(--calm) }
  p { margin: .5rem 0 }
  .held, .suspects, #lost { padding: .4rem .75rem; border-left: 4px solid var(--bad); background: #d331 }
  .suspects { border-color: var(--warn); background: #e902 }
  #lost { position: sticky; top: 0; background: Canvas; font-weight: 600 }
  .table { overflow-x: auto }
  table { border-collapse: collapse; width: 100% }
  th { font-weight: 500; font-size: .85rem }
  th, td { text-align: left; white-space: nowrap; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #8883 }
  td:last-child { white-space: normal; overflow-wrap: anywhere; min-width: 12rem; width: 26% }
  .workers th:nth-child(1) { width: 5% }
  .workers th:nth-child(2) { width: 14% }
  .workers th:nth-child(3) { width: 80px }
  .workers th:nth-child(4) { width: 160px }
  .workers th:nth-child(5) { width: 13% }
  .workers th:nth-child(7) { width: 11% }
  .due td:nth-child(7), .stopping td:nth-child(7) { color: var(--bad) }
  svg { display: block; color: var(--calm); overflow: visible }
  .near svg { color: var(--warn) }
  .over svg { color: var(--bad) }
  rect, path { fill: currentColor }
  .track, .area { opacity: .16 }
  .line { fill: none; stroke: currentColor; stroke-width: 1.5 }
  .limit { stroke: var(--dim); stroke-dasharray: 3 3 }
</style>
<p id="lost" role="alert" hidden>The watchdog does not answer. This is what it last said.</p>
"""
_SCRIPT = """<script>
  async function refresh() {
    let pause = 2000;
    if (!document.hidden && getSelection().isCollapsed) try {
      const reply = await fetch(location.href, {cache: "no-store", signal: AbortSignal.timeout(10000)});
      const text = await reply.text(), old = document.querySelector("main");
      const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
      const scrolled = [...old.querySelectorAll(".table")].map(table => table.scrollLeft);
      if (!fresh) throw new Error("not the status page");
      old.replaceWith(fresh);
      fresh.querySelectorAll(".table").forEach((table, index) => table.scrollLeft = scrolled[index]);
      lost.hidden = true;
      pause += text.length / 50;  // a long page costs the watchdog more
    } catch { lost.hidden = false }
    setTimeout(refresh, pause);
  }
  setTimeout(refresh, 2000);
</script>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", _text(text))


def _cells(texts: Iterable[str]) -> str:
    return "".join(f"<td>{_text(text)}" for text in texts)


def _table(heads: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{head}" for head in heads)
    return f'<div class="table"><table><thead><tr>{head}<tbody>\n{"".join(rows)}</table></div>\n'


def render_page(status: Row) -> str:
    rows = [f"<tr>{_cells(words.recycle_cells(row))}\n" for row in status["recycles"]]
    return (
        f"{_HEAD}<main><h1>watchdog-sidecar <small>{_text(words.headline(status))}</small></h1>\n"
        f"{''.join(map(_pool, status['pools']))}"
        f'<section id="recycles"><h2>Recent recycles</h2>'
        f"{_table(words.RECYCLE_HEADS, rows) if rows else '<p>None since the watchdog started.</p>'}</section>"
        f'<p><a href="status.json">JSON</a> · <a href="metrics">Metrics</a></p></main>\n{_SCRIPT}'
    )


def _pool(pool: Row) -> str:
    title = f"{_text(pool['name'])} <small>{_text(words.pool_summary(pool))}</small>"
    parts = [f'<section class="workers"><h2>{title}</h2>\n']
    parts += (f'<p class="held"><b>Recycles are held:</b> {_prose(hold["message"])}</p>' for hold in pool["holds"])
    parts += (f'<p class="held"><b>A rule is blind:</b> {_prose(rule["message"])}</p>' for rule in pool["blind"])
    if suspects := words.suspects(pool):
        parts.append(f'<p class="suspects">Leak {_text(suspects)}</p>')
    heads = "PID", "Memory", "Limit used", "Recent RSS", "Age", "Jobs", "State", "Suspect"
    workers = pool["workers"]
    parts.append(_table(heads, map(_worker, workers)) if workers else f"<p>{_prose(words.NO_WORKERS)}</p>")
    if hidden := pool["worker_count"] - len(workers):
        parts.append(f'<p>And {hidden:,} more, further from their limits. <a href="all">Show all</a></p>')
    return f"{''.join(parts)}</section>\n"


def _worker(worker: Row) -> str:
    memory = worker["memory"]
    share = memory["used"] / memory["limit"] if memory and memory["used"] else 0
    tone = "" if not share or memory["at_most"] else "over" if share > 1 else "near" if share > _NEAR else ""
    meter = (
        f'<svg width="80" height="8" role="img"><title>{share:.0%}</title><rect class="track" width="80" height="8"/>'
        f'<rect width="{min(share, 1) * 80:.0f}" height="8"/></svg>'
    )
    return (
        f'<tr class="{worker["state"]} {tone}">{_cells((str(worker["pid"]), words.memory(worker)))}'
        f"<td>{meter if share else ''}<td>{_chart(worker)}{_cells(words.worker_cells(worker))}\n"
    )


def _chart(worker: Row) -> str:
    """From zero up to the limit, which is dashed."""
    if not worker["rss"]:
        return ""
    points, limit = [*worker["history"], (0, worker["rss"])], words.rss_limit(worker)
    span, peak = points[0][0] or 1, max(rss for _, rss in points)
    scale = _HEIGHT / max(peak, limit or peak * 1.25)
    steps = "".join(f"H{_WIDTH * (1 - ago / span):.0f}V{_HEIGHT - rss * scale:.1f}" for ago, rss in points[1:])
    line = f"M0 {_HEIGHT - points[0][1] * scale:.1f}{steps}"
    dashes = f'<path class="limit" d="M0 {_HEIGHT - limit * scale:.1f}H{_WIDTH}"/>' if limit else ""
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img">'
        f"<title>RSS over {show_duration(span)}: from {show_size(points[0][1])} to {show_size(worker['rss'])}</title>"
        f'<path class="area" d="{line}V{_HEIGHT}H0"/>{dashes}<path class="line" d="{line}"/></svg>'
    )
