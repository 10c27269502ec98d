// Shows the results in a reply. Nothing is computed here, and all text stays text.

export const byId = (id) => document.getElementById(id);

// Screen readers hear the figures once they have stood still for this long.
const ANNOUNCE_MS = 700;

const hasCharts = document.querySelector(".plot") !== null;
while (hasCharts && !Bokeh.documents[0]?.is_idle) await new Promise((go) => setTimeout(go, 10));
const allModels = hasCharts ? [...Bokeh.documents[0].all_models] : [];
export const models = new Map(allModels.map((model) => [model.name, model]));

export function showResults(reply) {
  showFigures(reply.figures);
  showCharts(reply.marks, reply.ranges);
  write(byId("note"), reply.note);
  for (const name of ["python", "command"]) {
    write(byId(name), reply[name]);
    byId(name).parentElement.hidden = !reply[name];
  }
  byId("progress").hidden = !reply.progress;
  write(byId("progress").lastChild, reply.progress);
  for (const [name, build] of Object.entries(PARTS)) {
    if (hasChanged(name, reply[name])) byId(name).replaceChildren(...build(reply[name]));
  }
  announce(reply);
}

const shown = new Map();

// Rebuilding what is unchanged would lose its scroll position and any selection in it.
export function hasChanged(name, value) {
  const before = shown.get(name);
  shown.set(name, JSON.stringify(value));
  return shown.get(name) !== before;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The elements that each part of a reply makes
const PARTS = {
  notices: (notices) => notices.map(([className, text]) => element("p", { className }, text)),
  bars: (charts) => charts.map(barChart),
  tables: (tables) => tables.map(table),
  downloads: (files) =>
    Object.entries(files).map(([label, href]) => element("a", { href, download: "" }, label)),
  report: (src) => (src ? [element("iframe", { sandbox: "", title: "Report", src })] : []),
};

function barChart([title, className, rows]) {
  const bars = rows.map(([label, value, length]) => {
    const bar = element("li", {}, element("span", {}, label), element("b", {}, value));
    bar.style.setProperty("--length", `${100 * length}%`);
    return bar;
  });
  const caption = element("figcaption", {}, element("b", {}, title));
  return element("figure", { className }, caption, element("ul", {}, ...bars));
}

function table([caption, [header, ...rows]]) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const whole = element("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
  const scroller = element("div", { className: "scroll", tabIndex: 0 }, whole);
  return element("figure", {}, element("figcaption", {}, caption), scroller);
}

// Tiles are kept and only their text changes, since Bokeh reads styles whenever it paints.
function showFigures(figures) {
  const tiles = byId("figures");
  while (tiles.children.length > figures.length) tiles.lastChild.remove();
  figures.forEach(([label, text, role], k) => {
    if (!tiles.children[k]) tiles.append(element("div", {}, element("dt"), element("dd")));
    const tile = tiles.children[k];
    tile.className = role;
    write(tile.firstChild, label);
    write(tile.lastChild, text);
  });
}

export function write(place, text) {
  if (place.textContent === text) return;
  if (place.firstChild && text) place.firstChild.data = text;
  else place.textContent = text;
}

function showCharts(marks, ranges) {
  const isEmpty = (name) => Object.values(marks[name])[0].length === 0;
  for (const [name, data] of Object.entries(marks)) {
    if (hasChanged(`mark ${name}`, data)) models.get(name).data = data;
  }
  for (const key of document.querySelectorAll(".key")) key.hidden = isEmpty(key.dataset.mark);
  for (const plot of document.querySelectorAll(".plot")) {
    plot.parentElement.hidden = plot.dataset.marks.split(" ").every(isEmpty);
  }
  ranges.forEach(([x, y], k) => {
    models.get(`chart${k}`).x_range.setv({ start: x[0], end: x[1] });
    models.get(`chart${k}`).y_range.setv({ start: y[0], end: y[1] });
  });
}

let announcer = null;

function announce({ notices, figures, later }) {
  clearTimeout(announcer);
  if (later) return;
  const sentences = [
    ...notices.map(([, text]) => text),
    ...figures.map(([label, text]) => `${label}: ${text}.`),
  ];
  announcer = setTimeout(write, ANNOUNCE_MS, byId("announcement"), sentences.join(" "));
}
