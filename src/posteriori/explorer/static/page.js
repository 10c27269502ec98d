// Sends what the user does to the server, and shows the replies. Nothing is computed here.

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const form = document.querySelector("form");

while (!Bokeh.documents[0]?.is_idle) await new Promise((go) => setTimeout(go, 10));
const models = new Map([...Bokeh.documents[0].all_models].map((each) => [each.name, each]));
const model = (name) => models.get(name);
const channel = model("channel");

// One request is under way at a time, and a newer value of a control replaces a waiting one,
// so a quick drag never builds a backlog.
const waiting = [];
let underWay = false;
let count = 0;
let timer = null;

function send(request) {
  if (request.set && waiting.at(-1)?.set?.[0] === request.set[0]) waiting.pop();
  waiting.push(request);
  if (!underWay) sendNext();
}

function sendNext() {
  clearTimeout(timer);
  underWay = waiting.length > 0;
  main.ariaBusy = underWay;
  if (underWay) channel.request = JSON.stringify({ id: ++count, ...waiting.shift() });
}

channel.properties.reply.change.connect(() => {
  const reply = JSON.parse(channel.reply);
  show(reply);
  sendNext();
  if (reply.later && !underWay) timer = setTimeout(send, 1000 * reply.later, { later: true });
});

Bokeh.documents[0].on_event("connection_lost", () => {
  byId("problem").textContent = "The explorer has stopped. Run posteriori explore again.";
  main.ariaBusy = false;
});

Bokeh.documents[0].on_event("client_reconnected", () => {
  underWay = false; // its reply may have been lost
  send({});
});

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // strings stay text
  return made;
}

function show(reply) {
  for (const [name, value] of Object.entries(reply.values)) {
    if (!waiting.some((request) => request.set?.[0] === name)) setValue(byId(name), value);
  }
  byId("problem").textContent = reply.problem ?? "";
  main.classList.toggle("stale", "problem" in reply);
  if ("problem" in reply) return;

  showFigures(reply.figures);
  showMarks(reply.marks);
  reply.ranges.forEach(([x, y], k) => {
    model(`chart${k}`).x_range.setv({ start: x[0], end: x[1] });
    model(`chart${k}`).y_range.setv({ start: y[0], end: y[1] });
  });
  const row = (cells, k) => element("tr", ...cells.map((cell) => element(k ? "td" : "th", cell)));
  byId("table").replaceChildren(...reply.table.map(row));
  write(byId("note"), reply.note);
  write(byId("python"), reply.python);
  byId("code").hidden = !reply.python;
  if ("report" in reply) {
    Object.assign(byId("report"), { srcdoc: reply.report, hidden: !reply.report });
  }
}

// Tiles are kept and only their text changes, since Bokeh reads styles whenever it paints.
function showFigures(figures) {
  const tiles = byId("figures");
  while (tiles.children.length > figures.length) tiles.lastChild.remove();
  figures.forEach(([label, text, role], k) => {
    if (!tiles.children[k]) tiles.append(element("div", element("dt"), element("dd")));
    const tile = tiles.children[k];
    tile.className = role;
    write(tile.firstChild, label);
    write(tile.lastChild, text);
  });
}

function write(place, text) {
  if (place.firstChild && text) place.firstChild.data = text;
  else place.textContent = text;
}

function showMarks(marks) {
  const empty = (name) => Object.values(marks[name])[0].length === 0;
  for (const [name, data] of Object.entries(marks)) model(name).data = data;
  for (const key of document.querySelectorAll(".key")) key.hidden = empty(key.dataset.mark);
  for (const plot of document.querySelectorAll(".plot")) {
    plot.parentElement.hidden = plot.dataset.marks.split(" ").every(empty);
  }
}

const stopsOf = (slider) => slider.dataset.stops.split(" ").map(Number);

function showStop(slider) {
  const value = stopsOf(slider)[slider.value];
  slider.previousElementSibling.textContent = slider.ariaValueText = `${value}`.replace("-", "−");
  return value;
}

function setValue(input, value) {
  if (input.type === "checkbox") input.checked = value;
  else if (input.type !== "range") input.value = value ?? "";
  else {
    input.value = stopsOf(input).indexOf(value);
    showStop(input);
  }
}

function upload(input) {
  const [file] = input.files;
  if (!file) return;
  const deliver = (content) => send({ set: [input.id, { name: file.name, content }] });
  if (file.size > input.dataset.megabytes * 2 ** 20) return deliver(null);
  const reader = new FileReader();
  reader.onload = () => deliver(reader.result.split(",")[1] ?? "");
  reader.onerror = () => deliver(null);
  reader.readAsDataURL(file);
}

form.addEventListener("input", ({ target }) => {
  if (target.type === "file") upload(target);
  else if (target.type === "range") send({ set: [target.id, showStop(target)] });
  else send({ set: [target.id, target.type === "checkbox" ? target.checked : target.value] });
});
// Or choosing the same file again, after correcting it, would not count as input
form.querySelector("[type=file]")?.addEventListener("click", ({ target }) => (target.value = ""));
form.addEventListener("submit", (event) => event.preventDefault());
for (const button of form.querySelectorAll("[data-press]")) {
  button.addEventListener("click", () => send({ press: button.dataset.press }));
}
byId("reset").addEventListener("click", () => send({ reset: true }));
byId("copy").addEventListener("click", () => {
  getSelection().selectAllChildren(byId("python"));
  navigator.clipboard.writeText(byId("python").textContent).catch(() => {});
});

function clickChart(event) {
  const { frame, el } = Bokeh.index.find_one(model("chart0"));
  const box = el.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  if (!frame.bbox.contains(x, y)) return;
  event.preventDefault();
  const remove = event.shiftKey || event.type === "contextmenu";
  send({ click: [frame.x_scale.invert(x), frame.y_scale.invert(y), remove] });
}

for (const type of ["click", "contextmenu"]) {
  document.querySelector(".clickable")?.addEventListener(type, clickChart, true);
}

const here = document.querySelector("[aria-current]");
here.closest("ol").scrollLeft = here.offsetLeft - 40;
send({ reset: true });
