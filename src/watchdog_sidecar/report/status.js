// Keeps the page up to date by changing only what differs, so that focus, selection and reading position stay.

const PAUSE = 2000;
const HIDDEN_PAUSE = 30000; // a tab in the background still shows its title
const TIMEOUT = 5000;

const main = document.querySelector("main");
const notice = document.getElementById("notice");
let answeredAt = new Date();
let selection = null; // a Range, while text is selected
let spared = false; // the last update left selected text as it was
let timer = null; // null during a refresh

const isSelected = (node) => selection?.intersectsNode(node);
const isInUse = (node) => isSelected(node) || node.contains(document.activeElement);
const keyOf = (node) => node.id || node.nodeName;

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    if (isSelected(old)) spared = true;
    else old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

function updateChildren(parent, fresh) {
  const unmatched = new Map();
  for (const child of parent.childNodes) {
    if (!unmatched.has(keyOf(child))) unmatched.set(keyOf(child), []);
    unmatched.get(keyOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const old = unmatched.get(keyOf(child))?.shift();
    if (old) update(old, child);
    return old ?? child;
  });
  for (const gone of [...unmatched.values()].flat()) {
    if (isSelected(gone)) {
      spared = true;
      gone.classList?.add("outdated");
    } else {
      gone.remove();
    }
  }
  arrange(parent, wanted);
}

// A node that is moved loses its focus and selection, so the others move around it.
function arrange(parent, wanted) {
  const staying = new Set(wanted);
  let next = parent.firstChild;
  for (const node of wanted) {
    while (next && !staying.has(next)) next = next.nextSibling;
    if (node === next || (node.parentNode === parent && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
    staying.delete(node);
  }
}

// Keeps the first heading in view where it is. Rows come and go, and following them would carry the reader out of a
// pool, so they decide only where no heading is in view. At the very top, news should push the rest down.
function keepingPosition(change) {
  const topOf = (element) => element.getBoundingClientRect().top;
  const inView = (selector) =>
    [...main.querySelectorAll(selector)]
      .map((element) => [element, topOf(element)])
      .filter(([, top]) => top > -1 && top < innerHeight);
  const [heading] = inView("h2");
  const anchors = heading ? [heading] : inView("li, dd, p, tbody tr");
  const scrolled = scrollY > 0;
  change();
  const shifts = anchors.filter(([element]) => element.isConnected).map(([element, top]) => topOf(element) - top);
  if (scrolled && shifts.length) scrollBy(0, shifts.sort((a, b) => a - b)[shifts.length >> 1]);
}

function say(text) {
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

async function refresh() {
  timer = null;
  let pause = document.hidden ? HIDDEN_PAUSE : PAUSE;
  try {
    const reply = await fetch(location.href, {cache: "no-store", signal: AbortSignal.timeout(TIMEOUT)});
    const text = await reply.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    if (!page.getElementById("attention")) throw new Error("not the status page");
    selection = getSelection().isCollapsed ? null : getSelection().getRangeAt(0);
    spared = false;
    keepingPosition(() => update(main, page.querySelector("main")));
    answeredAt = new Date();
    document.title = page.title;
    document.body.classList.remove("lost");
    say(spared ? "The selected text is out of date. It is updated when you let go of it." : "");
    pause += text.length / 50; // a long page costs the watchdog more
  } catch {
    document.title = "No answer · watchdog-sidecar";
    document.body.classList.add("lost");
    say(`The watchdog does not answer. This is what it said at ${answeredAt.toLocaleString()}.`);
  }
  timer = setTimeout(refresh, pause);
}

document.addEventListener("visibilitychange", () => {
  if (document.hidden || timer === null) return;
  clearTimeout(timer);
  refresh();
});
timer = setTimeout(refresh, PAUSE);
