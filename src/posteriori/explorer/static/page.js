// Sends what the user does to the server, and keeps the controls in step with the state.

import { connect } from "./connection.js";
import { byId, hasChanged, models, showResults, write } from "./results.js";

// Half a number is no mistake, so a problem waits until typing has paused for this long.
const TYPING_PAUSE_MS = 1500;
const COPIED_MS = 2000;
const STOPPED =
  `The explorer has stopped. Run posteriori explore --port ${location.port}, ` +
  "and this page will carry on.";

const main = document.querySelector("main");
const form = document.querySelector("form");
const inputs = [...form.querySelectorAll("input, select, textarea")];
const buttons = [...form.querySelectorAll("button")];
const fileInput = form.querySelector("[type=file]");
let confirmations = {};
let chosenFile = null; // kept to be sent again to a restarted server
let uploading = null;

const send = connect({
  reply: show,
  busy: (isBusy) => (main.ariaBusy = isBusy),
  stopped(isStopped) {
    main.classList.toggle("stopped", isStopped);
    write(byId("connection"), isStopped ? STOPPED : "");
  },
});

function show(reply, request, edited) {
  if (reply.figures) {
    showResults(reply);
    showOptions(reply.options);
    confirmations = reply.confirmations;
    for (const input of inputs) input.disabled = reply.disabled.includes(input.id);
    // A disabled button would lose the keyboard's focus.
    for (const button of buttons) button.ariaDisabled = reply.disabled.includes(button.textContent);
  }
  for (const input of reply.state ? inputs : []) {
    const isCurrent = edited.includes(input.id) && input.type !== "file";
    if (!isCurrent) setValue(input, reply.state[input.id]);
  }
  showProblem(reply, request);
  const canResend = reply.needs_file && chosenFile?.name === reply.state[fileInput.id][0];
  if (canResend && !edited.includes(fileInput.id)) uploading = upload(chosenFile);
}

let heldProblem = null;
let problemTimer = null;

function showProblem(reply, request) {
  const problem = byId("problem");
  const text = reply.problem ?? "";
  clearTimeout(problemTimer);
  heldProblem = () => {
    heldProblem = null;
    if (text && text !== problem.textContent) placeOf(request).after(problem);
    write(problem, text);
    main.classList.toggle("stale", !reply.figures);
  };
  const isMidWord = request.typed && byId(request.set[0]) === document.activeElement;
  if (text && isMidWord) problemTimer = setTimeout(() => heldProblem?.(), TYPING_PAUSE_MS);
  else heldProblem();
}

// A problem stands beside what caused it.
function placeOf({ set, click }) {
  if (click) return document.querySelector(".clickable");
  return set ? byId(set[0]).parentElement : byId("reset");
}

function showOptions(options) {
  for (const select of form.querySelectorAll(".pick select")) {
    const listed = options[select.id] ?? [];
    if (!hasChanged(`options ${select.id}`, listed)) continue;
    select.replaceChildren(select.options[0], ...listed.map((name) => new Option(name, name)));
    select.parentElement.hidden = listed.length === 0;
  }
}

const stopsOf = (slider) => slider.dataset.stops.split(" ").map(Number);

function showStop(slider) {
  const value = stopsOf(slider)[slider.value];
  slider.ariaValueText = `${value}`.replace("-", "−");
  write(slider.previousElementSibling, slider.ariaValueText);
  return value;
}

function setValue(input, value) {
  if (input.type === "checkbox") input.checked = value;
  else if (input.type === "file") write(input.previousElementSibling, value?.[0] ?? "");
  else if (input.type === "range") {
    input.value = stopsOf(input).indexOf(value);
    showStop(input);
  } else if (input.value !== value) input.value = value;
}

async function upload(file) {
  chosenFile = file;
  main.ariaBusy = true;
  const isTooLarge = file.size > fileInput.dataset.megabytes * 2 ** 20;
  const content = isTooLarge ? null : await base64Of(file);
  if (file === chosenFile) send({ set: [fileInput.id, { name: file.name, content }] });
}

function base64Of(file) {
  return new Promise((deliver) => {
    const reader = new FileReader();
    reader.onload = () => deliver(reader.result.split(",")[1] ?? "");
    reader.onerror = () => deliver(null);
    reader.readAsDataURL(file);
  });
}

form.addEventListener("input", ({ target, inputType, data }) => {
  if (target.type === "file") {
    if (target.files.length) uploading = upload(target.files[0]);
    target.value = ""; // or choosing the same file again, after correcting it, would be no input
  } else if (target.type === "range") send({ set: [target.id, showStop(target)] });
  else if (target.type === "checkbox") send({ set: [target.id, target.checked] });
  else {
    const typed = data?.length === 1 || /^delete|LineBreak/.test(inputType);
    send({ set: [target.id, target.value], typed });
  }
});
form.addEventListener("focusout", () => heldProblem?.());
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.target.rows !== 1 || event.isComposing) return;
  event.preventDefault();
  form.querySelector("[type=submit]")?.click();
});

for (const button of buttons) {
  button.addEventListener("click", async () => {
    const question = confirmations[button.textContent];
    if (question && !confirm(question)) return;
    await uploading; // or Fit could overtake the file, and fit the one before
    send(button.id === "reset" ? { reset: true } : { press: button.dataset.press });
  });
}

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const code = byId(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected: press Ctrl+C";
    }
    setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
  });
}

function clickChart(event) {
  const { frame, el } = Bokeh.index.find_one(models.get("chart0"));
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
