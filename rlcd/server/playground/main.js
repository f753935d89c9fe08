// The page: it loads the model's questions, keeps what is typed, sends it and shows what comes back.

import { answerCard } from "./answers.js";
import { $, element, show } from "./dom.js";
import { object, quoted } from "./json.js";
import { EXAMPLES, blankQuestion, questionEditor, questionsJson } from "./questions.js";
import { KeyError, call } from "./server.js";
import { snippets } from "./snippets.js";
import { firstState, hasFields, stateEditor, stateJson } from "./state.js";

const DECIDE = "v1/systemone";
const DRAFT = "rlcd-draft";
const NAME = "rlcd-name";

let about, state, questions;
let waiting; // The AbortController of the decision under way.

const firstQuestions = () => structuredClone(about.questions.length ? about.questions : EXAMPLES);
const edited = () => JSON.stringify(questions) !== JSON.stringify(firstQuestions());

async function ask(path, body, signal) {
  try {
    return await call(path, $("key").value.trim(), body, signal);
  } catch (error) {
    if (error instanceof KeyError) {
      $("key-form").hidden = $("key-note").hidden = false;
      $("key").select();
    }
    throw error;
  }
}

async function reporting(place, action) {
  show(place, "");
  try {
    await action();
  } catch (error) {
    show(place, error.message);
  }
}

function save(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // The browser's storage is full or turned off, and the page works without it.
  }
}

function saved(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

// Each model's draft lasts as long as the tab, and never holds the key. Untouched questions follow the model.
const draftKey = () => (about.names.length ? `${DRAFT} ${about.name}` : DRAFT);
const saveDraft = () => save(draftKey(), { state, questions: edited() ? questions : null });

// The server may have lost a name since the page was last loaded. Its first model is then shown.
async function describe(name) {
  const first = await ask("v1/playground");
  return first.names.indexOf(name) > 0 ? ask(`v1/playground?model=${encodeURIComponent(name)}`) : first;
}

async function connect(name = saved(NAME)) {
  $("model").textContent = "Connecting…";
  $("name").disabled = true;
  const before = about?.name;
  try {
    about = await describe(name);
  } finally {
    $("model").textContent = "";
    $("name").disabled = false;
    $("name").value = before;
  }
  $("model").textContent = about.model;
  $("name").replaceChildren(...about.names.map((each) => element("option", { value: each }, each)));
  $("name").value = about.name;
  $("name").hidden = about.names.length < 2;
  save(NAME, about.name);
  if (before && before !== about.name) {
    state = questions = undefined;
    clearResults("Type a state and press Decide.");
  }
  const draft = saved(draftKey()) ?? {};
  questions ??= draft.questions ?? firstQuestions();
  state ??= draft.state ?? firstState(about);
  if (state.mode === "fields" && !hasFields(about)) state.mode = firstState(about).mode;
  $("mode").querySelector("[value=fields]").disabled = !hasFields(about);
  $("advice").textContent = questionsAdvice();
  document.querySelector("main").hidden = false;
  show("error", "");
  drawState();
  drawQuestions();
  refresh();
  $("state").querySelector("textarea").focus();
}

function questionsAdvice() {
  if (!about.questions.length) return "This model has no questions of its own, so no answer will be safe to act on.";
  const others = about.strict ? "This server refuses any other" : "Any other is never safe to act on";
  return `The page starts with the questions that the model was trained on. ${others}, even a rewording.`;
}

function drawState() {
  $("mode").value = state.mode;
  $("state").replaceChildren(...stateEditor(state, about));
}

function editorOf(question, open) {
  const editor = questionEditor(question, remove, open);
  function remove() {
    questions = questions.filter((each) => each !== question);
    editor.remove();
    changed();
  }
  return editor;
}

const drawQuestions = () => $("questions").replaceChildren(...questions.map((each) => editorOf(each, false)));

function replaceQuestions(others) {
  questions = others;
  drawQuestions();
  changed();
}

const modelName = () => (about.names.length ? about.name : "jev-latest");
const requestBody = () =>
  object([["model", quoted(modelName())], ["state", stateJson(state, about)], ["questions", questionsJson(questions)]]);

function refresh() {
  $("restore").hidden = !edited();
  const url = new URL(DECIDE, location.href).href;
  try {
    $("snippet").textContent = snippets[$("language").value](url, requestBody(), !$("key-form").hidden);
    $("copy").disabled = false;
  } catch (error) {
    $("snippet").textContent = error.message;
    $("copy").disabled = true;
  }
  $("copy").textContent = "Copy";
}

// Answers never stay beside another input than their own, even those still on their way.
function clearResults(status) {
  waiting?.abort();
  $("answers").replaceChildren();
  $("timing").textContent = "";
  show("error", "");
  show("status", status);
}

function changed() {
  clearResults("Press Decide to see the answers.");
  saveDraft();
  refresh();
}

function setBusy(busy) {
  $("decide").disabled = busy;
  $("decide").textContent = busy ? "Deciding…" : "Decide";
  $("busy").hidden = !busy;
}

async function decide() {
  clearResults("Waiting for the model…");
  const { signal } = (waiting = new AbortController());
  setBusy(true);
  try {
    const start = performance.now();
    const { model, answers, usage } = await ask(DECIDE, requestBody(), signal);
    signal.throwIfAborted();
    $("timing").textContent = `${Math.round(performance.now() - start)} ms · ${usage.input_tokens} tokens`;
    $("model").textContent = model;
    $("answers").replaceChildren(...questions.map((each) => answerCard(each, answers[each.id], about.reasons)));
    const safe = Object.values(answers).filter(({ x_act }) => x_act).length;
    show("status", `Safe to act on: ${safe} of ${questions.length}.`);
  } catch (error) {
    if (signal.aborted) return;
    show("status", "");
    show("error", error.message);
  } finally {
    setBusy(false);
  }
  // On a narrow screen, the results lie below the form.
  const { top } = $("results").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) $("results").scrollIntoView();
}

function showPasting(open) {
  $("pasting").hidden = !open;
  $("paste").ariaExpanded = open;
  if (open) $("pasted").focus();
}

const submitting = (action) => (event) => {
  event.preventDefault();
  action();
};

$("key-form").addEventListener("submit", submitting(() => reporting("trouble", connect)));
$("name").addEventListener("change", () => reporting("trouble", () => connect($("name").value)));
$("form").addEventListener("submit", submitting(decide));
$("form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("decide").click();
});
$("form").addEventListener("input", ({ target }) => target === $("pasted") || changed());
$("mode").addEventListener("input", () => {
  state.mode = $("mode").value;
  drawState();
});
$("add").addEventListener("click", () => {
  questions.push(blankQuestion(questions));
  const editor = $("questions").appendChild(editorOf(questions.at(-1), true));
  editor.querySelector("textarea").focus();
  editor.scrollIntoView({ block: "nearest" });
  changed();
});
$("restore").addEventListener("click", () => replaceQuestions(firstQuestions()));
$("paste").addEventListener("click", () => showPasting($("pasting").hidden));
$("import").addEventListener("click", () =>
  reporting("paste-error", async () => {
    replaceQuestions(await ask("v1/playground/questions", JSON.stringify({ text: $("pasted").value })));
    showPasting(false);
  }),
);
$("language").addEventListener("change", refresh);
$("copy").hidden = !navigator.clipboard; // Browsers offer it only on loopback and over HTTPS.
$("copy").addEventListener("click", () =>
  reporting("error", async () => {
    await navigator.clipboard.writeText($("snippet").textContent);
    $("copy").textContent = "Copied";
  }),
);
reporting("trouble", connect);
