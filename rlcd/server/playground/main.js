// The page's form: it loads the model's questions, sends the request and shows what comes back.

import { answerCard } from "./answers.js";
import { snippets } from "./snippets.js";

const EXAMPLE = {
  urgent: { type: "noul", instructions: "Is this urgent?" },
  topic: {
    type: "choice",
    instructions: "What is this about?",
    criteria: { billing: "Charges and refunds", technical: "Faults", other: null },
  },
  mood: { type: "score", instructions: "How upset is the writer?", criteria: ["Calm", "Annoyed", "Angry"] },
};
const DECIDE = "v1/systemone";

const $ = (id) => document.getElementById(id);

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
  if (response.status === 401) $("key-field").hidden = false;
  const reply = await response.json();
  if (response.ok) return reply;
  if (response.status === 401) throw new Error("Enter this server's API key.");
  const { detail } = reply;
  throw new Error(detail.message ?? detail.map(({ loc, msg }) => `${loc.join(".")}: ${msg}`).join("\n"));
}

// JSON goes out as typed. Parsing and printing it would reorder numeric keys and round large ids.
function typedJson(id) {
  const text = $(id).value.trim();
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The ${id} box does not hold JSON: ${error.message}`);
  }
  return text.replaceAll("\n", "\n  ");
}

function requestBody() {
  const state = $("structured").checked ? typedJson("state") : JSON.stringify($("state").value);
  return `{\n  "model": "jev-latest",\n  "state": ${state},\n  "questions": ${typedJson("questions")}\n}`;
}

function showSnippet() {
  const url = new URL(DECIDE, location.href).href;
  try {
    $("snippet").textContent = snippets[$("language").value](url, requestBody(), !$("key-field").hidden);
    $("copy").disabled = false;
  } catch (error) {
    $("snippet").textContent = error.message;
    $("copy").disabled = true;
  }
  $("copy").textContent = "Copy";
}

async function reporting(action) {
  $("error").hidden = true;
  try {
    await action();
  } catch (error) {
    $("error").textContent = error.message;
    $("error").hidden = false;
  }
}

async function connect() {
  const [{ models }, own] = await Promise.all([call("v1/models"), call("v1/questions")]);
  $("model").textContent = models[0].name;
  $("questions").value ||= JSON.stringify(Object.keys(own).length ? own : EXAMPLE, null, 2);
  showSnippet();
}

async function decide() {
  $("answers").replaceChildren();
  $("timing").textContent = "";
  const body = requestBody();
  const start = performance.now();
  const { model, answers, usage } = await call(DECIDE, body);
  $("timing").textContent = `${Math.round(performance.now() - start)} ms · ${usage.input_tokens} tokens`;
  $("model").textContent = model;
  $("answers").replaceChildren(...Object.entries(answers).map(([id, answer]) => answerCard(id, answer)));
}

$("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  $("decide").disabled = true;
  await reporting(async () => {
    if (!$("model").textContent) await connect();
    await decide();
  });
  $("decide").disabled = false;
});
$("form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("decide").click();
});
$("form").addEventListener("input", showSnippet);
$("language").addEventListener("change", showSnippet);
$("key").addEventListener("change", () => reporting(connect));
$("copy").hidden = !navigator.clipboard; // Browsers offer it only on loopback and over HTTPS.
$("copy").addEventListener("click", () =>
  reporting(async () => {
    await navigator.clipboard.writeText($("snippet").textContent);
    $("copy").textContent = "Copied";
  }),
);
reporting(connect);
