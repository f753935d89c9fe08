// An answer as a card of probability bars. Strings are appended as text nodes, never as markup.

const BARS_SHOWN = 10;
const READOUTS = {
  learned: "This question has its own trained head.",
  open: "The model read this question and its options as text.",
};

export function answerCard(id, answer) {
  const { verdict, rows } = summarise(answer);
  const top = Math.max(...rows.map(([, p]) => p));
  const bars = rows.map(([name, p]) => bar(name, p, p === top));
  const rest = bars.splice(BARS_SHOWN);
  if (rest.length) bars.push(element("details", {}, element("summary", {}, `${rest.length} more`), ...rest));
  return element(
    "article",
    {},
    element("div", { className: "row" }, element("h3", {}, id), element("strong", {}, verdict)),
    ...bars,
    element("div", { className: "tags" }, ...tags(answer)),
  );
}

function summarise({ type, noul, choice, score, legend, probabilities }) {
  if (type === "noul") return { verdict: noul > 0.5 ? "yes" : "no", rows: [["yes", noul], ["no", 1 - noul]] };
  const rows = Object.entries(probabilities);
  if (type === "choice") return { verdict: choice, rows: rows.sort((a, b) => b[1] - a[1]) };
  const text = (content) => (typeof content === "string" ? content : JSON.stringify(content));
  return {
    verdict: `${score.toFixed(2)} of ${rows.length - 1}`,
    rows: rows.map(([level, p]) => [`${level}: ${text(legend[level])}`, p]),
  };
}

function bar(name, p, likeliest) {
  return element(
    "label",
    { className: likeliest ? "bar likeliest" : "bar" },
    element("span", {}, name),
    element("progress", { max: 1, value: p }),
    element("span", {}, `${(100 * p).toFixed(1)}%`),
  );
}

function tags({ type, confidence, x_readout, x_calibrated, x_act }) {
  const tag = (text, title = "", className = "") => element("span", { title, className }, text);
  const made = [tag(type), tag(`${x_readout} read-out`, READOUTS[x_readout])];
  made.push(
    x_calibrated
      ? tag("calibrated", "Its calibration was measured on held-out rows.", "good")
      : tag("not calibrated", "No held-out rows cover this question with a state this long.", "caution"),
  );
  if (x_act !== undefined) made.push(x_act ? tag("safe to act", "", "good") : tag("review first", "", "caution"));
  if (confidence !== undefined) made.push(tag(`confidence ${confidence.toFixed(2)}`));
  return made;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
