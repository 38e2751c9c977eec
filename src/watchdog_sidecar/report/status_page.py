"""A status as one HTML page, which reads well without its script. The script tells elements apart by their ids."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from html import escape
from urllib.parse import quote

from watchdog_sidecar.report import status_words as words
from watchdog_sidecar.report.status_words import Row
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import show_duration, show_size

_WIDTH, _HEIGHT = 160, 30
_WORKER_HEADS = "PID", "State", "Memory", "Limit used", "Recent RSS", *words.WORKER_HEADS
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'self'; img-src data:">
<link rel="icon" href="data:,">
<link rel="stylesheet" href="status.css">
<script type="module" src="status.js"></script>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", _text(text))


def _id(*parts: object) -> str:
    return "/".join(quote(str(part), safe="", errors="replace") for part in parts)


def _cells(texts: Iterable[str]) -> str:
    return "".join(f"<td>{_text(text)}" for text in texts)


def _table(kind: str, heads: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{head}" for head in heads)
    return f'<table class="{kind}"><thead><tr>{head}<tbody>{"".join(rows)}</table>'


def render_page(status: Row, everything: bool) -> str:
    matters = status["attention"]
    kinds = ", ".join(dict.fromkeys(words.label(matter["kind"]) for matter in matters))
    title = f"({len(matters)}) {kinds} · watchdog-sidecar" if matters else "watchdog-sidecar"
    back = '<a id="back" href="./">Back to the overview</a> · ' if everything else ""
    recycles = _ends("recycles", "Recent recycles", words.RECYCLE_HEADS, words.recycle_cells, status)
    exits = _ends("exits", "Exits that the watchdog did not cause", words.EXIT_HEADS, words.exit_cells, status)
    return (
        f'{_HEAD}<title>{title}</title>\n<p id="notice" role="alert" hidden></p>\n'
        f"<main><header><h1>watchdog-sidecar <small>{_text(words.headline(status))}</small></h1>"
        f'<nav>{back}<a href="status.json">JSON</a> · <a href="metrics">Metrics</a></nav></header>'
        f"{_attention(matters)}{_contents(status['pools'])}"
        f"{''.join(_pool(pool, matters) for pool in status['pools'])}{recycles}{exits}</main>\n"
    )


def _attention(matters: list[Row]) -> str:
    items, seen = [], Counter[str]()
    for matter in matters:
        pool, key = matter["pool"], _id(matter["kind"], matter["pool"] or "")
        seen[key] += 1
        link = f'<a href="#{_id("pool", pool)}">{_text(pool)}</a> ' if pool else ""
        items.append(
            f'<li id="attention/{key}/{seen[key]}" class="{matter["level"]}">'
            f"{link}<b>{words.label(matter['kind'])}:</b> {_prose(matter['message'])}"
        )
    calm = '<li id="calm">Nothing needs attention.'
    return f'<ul id="attention" aria-label="What needs attention">{"".join(items) or calm}</ul>'


def _contents(pools: list[Row]) -> str:
    """Links to the pools, marked so that a worker near its limit can be found from the first screen."""
    links = []
    for pool in pools:
        known = (one for one in (pool, *pool["workers"]) if one["memory"] and not one["memory"]["at_most"])
        share = max((words.fullness(one["memory"]) for one in known), default=0)
        near = f' <mark class="warning">at {share:.0%} of a limit</mark>' if share > words.NEAR else ""
        name = pool["name"]
        links.append(f'<li id="{_id("to", name)}"><a href="#{_id("pool", name)}">{_text(name)}</a>{near}')
    ends = '<li id="to-recycles"><a href="#recycles">Recycles</a><li id="to-exits"><a href="#exits">Exits</a>'
    return f'<ul id="contents" aria-label="On this page">{"".join(links)}{ends}</ul>'


def _pool(pool: Row, matters: list[Row]) -> str:
    name = pool["name"]
    key = _id("pool", name)
    levels = {matter["kind"]: matter["level"] for matter in matters if matter["pool"] == name}
    tags = "".join(f'<mark class="{level}">{words.label(kind)}</mark> ' for kind, level in levels.items())
    parts = [f"<h2>{_text(name)} <span>{tags}</span><small>{_text(words.pool_summary(pool))}</small></h2>"]
    if pool["observed"]:
        pairs = (f"<dt>{heading}<dd>{_prose(phrase)}" for heading, phrase in words.findings(pool["observed"]))
        parts.append(f'<dl id="{key}/observed">{"".join(pairs)}</dl>')
    if suspects := words.suspects(pool):
        tone = "past" if all(one["ago"] for one in pool["suspects"]) else "warning"
        parts.append(f'<p id="{key}/suspects" class="suspects {tone}">Leak {_text(suspects)}</p>')
    # Highlighted workers first, then by pid, since rows that swap places at each refresh cannot be read.
    if workers := sorted(pool["workers"], key=lambda worker: (not _tone(worker), worker["pid"])):
        parts.append(_table("workers", _WORKER_HEADS, (_worker(worker, pool) for worker in workers)))
    if unlisted := words.unlisted_workers(pool, workers):
        parts.append(f'<p id="{key}/more">And {unlisted}. <a href="all">Show all</a></p>')
    return f'<section id="{key}">{"".join(parts)}</section>'


def _ends(key: str, title: str, heads: Iterable[str], cells: Callable[[Row], Iterable[str]], status: Row) -> str:
    rows = [
        f'<tr id="{_id(key, row["pid"], row["time"])}"'
        f' class="{"grave" if row.get("killed") or row.get("cause") in ("oom", "crash") else ""}">{_cells(cells(row))}'
        for row in status[key]
    ]
    return f'<section id="{key}"><h2>{title}</h2>{_table("ends", heads, rows) if rows else "<p>None.</p>"}</section>'


def _tone(worker: Row) -> str:
    memory = worker["memory"]
    share = 0 if not memory or memory["at_most"] else words.fullness(memory)
    is_near = (
        share > words.NEAR or worker["logged"] or worker["pending"] or (worker["oldest_job"] or {}).get("may_hang")
    )
    return "over" if worker["broken"] else "near" if is_near else ""


def _worker(worker: Row, pool: Row) -> str:
    share = words.fullness(worker["memory"])
    meter = (
        f'<svg width="80" height="8" role="img"><title>{share:.0%}</title><rect class="track" width="80" height="8"/>'
        f'<rect width="{min(share, 1) * 80:.0f}" height="8"/></svg>'
    )
    return (
        f'<tr class="{_tone(worker)}" id="worker/{worker["pid"]}">'
        f"{_cells((str(worker['pid']), words.state(worker, pool), words.memory(worker)))}"
        f"<td>{meter if share else ''}<td>{_chart(worker)}{_cells(words.worker_cells(worker))}"
    )


def _chart(worker: Row) -> str:
    """A chart of the worker's RSS, scaled from zero. The limit is a dashed line."""
    points, limit = words.chart(worker)
    if not points or not worker["rss"]:
        return ""
    first, last = points[0][1], points[-1][1]
    span, peak = points[0][0] or 1, max(rss for _, rss in points) or 1
    scale = _HEIGHT / max(peak, limit or peak * 1.25)
    steps = "".join(f"H{_WIDTH * (1 - ago / span):.0f}V{_HEIGHT - rss * scale:.1f}" for ago, rss in points[1:])
    line = f"M0 {_HEIGHT - first * scale:.1f}{steps}H{_WIDTH}"
    dashes = f'<path class="limit" d="M0 {_HEIGHT - limit * scale:.1f}H{_WIDTH}"/>' if limit else ""
    return (
        f'<svg class="chart" viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img">'
        f"<title>RSS over {show_duration(span)}: from {show_size(first)} to {show_size(last)}</title>"
        f'<path class="area" d="{line}V{_HEIGHT}H0"/>{dashes}<path class="line" d="{line}"/></svg>'
    )
