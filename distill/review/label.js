// The label page. The browser keeps each labeller's labels by item, so a larger sheet goes on where a smaller one ended.
const ANSWERS = { t: true, f: false, c: null };
const NAME = "evialign-distill/labeller";
const { lines } = data;
let by, labels, place;

const store = () => `evialign-distill/labels/${by}`;
const isLabelled = (line) => line.item in labels;
const imageOf = (line) => [data.images, line.image.split("/").pop()].map(encodeURIComponent).join("/");

function firstUnlabelled() {
  const found = lines.findIndex((line) => !isLabelled(line));
  return found < 0 ? lines.length : found;
}

function start(name) {
  by = byId("by").value = name;
  labels = (by && recall(store())) || {};
  show(firstUnlabelled());
  byId(by ? "work" : "by").focus({ preventScroll: true });
}

function show(at) {
  const line = lines[(place = at)];
  const done = lines.filter(isLabelled).length;
  Object.assign(byId("progress"), { max: lines.length, value: done });
  byId("count").value = `${done} of ${lines.length} labelled`;
  [byId("work").hidden, byId("done").hidden] = [!line, Boolean(line)];
  if (!line) return;
  const kind = line.kind ?? (line.image ? "image" : "text");
  // A new element, so that the last picture never stands beside this claim while its own one loads.
  const picture = Object.assign(new Image(), { id: "picture", alt: "The picture", hidden: !line.image });
  picture.addEventListener("error", () => notify(`The picture is missing. Keep the folder ${data.images} beside this page.`));
  if (line.image) picture.src = imageOf(line);
  byId("picture").replaceWith(picture);
  Object.assign(byId("text"), { textContent: (kind === "change" ? "The change: " : "") + line.text, hidden: !line.text });
  byId("unit").textContent = `Claim ${at + 1} · ${line.unit}`;
  byId("claim").textContent = line.claim;
  byId("meaning").textContent = data.meaning[kind];
  for (const [key, label] of Object.entries(ANSWERS)) {
    document.querySelector(`[data-key=${key}]`).ariaPressed = String(labels[line.item] === label);
  }
  if (lines[at + 1]?.image) new Image().src = imageOf(lines[at + 1]);
}

function answer(label) {
  if (!by) return notify("Give your name first: every label says who gave it."), byId("by").focus();
  if (!lines[place]) return;
  labels = { ...labels, ...recall(store()), [lines[place].item]: label }; // another tab may have added some
  remember(store(), labels);
  show(lines[place + 1] && !isLabelled(lines[place + 1]) ? place + 1 : firstUnlabelled());
}

function save() {
  const labelled = lines.filter(isLabelled).map((line) => ({ ...line, label: labels[line.item], by }));
  if (!labelled.length) return notify("There are no labels to save yet.");
  const name = `${data.file}-${by.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.jsonl`;
  download(name, labelled);
  notify(`Saved ${labelled.length} labels, with your downloads. To store them: distill label DIR... --from ${quoted(name)}`);
}

function act(key) {
  if (Object.hasOwn(ANSWERS, key)) answer(ANSWERS[key]);
  else if (key === "b") show(Math.max(0, place - 1));
  else if (key === "s") save();
  else return false;
  return true;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === byId("by")) {
    if (event.key === "Enter") byId("by").blur();
  } else if (!event.repeat && act(event.key.toLowerCase())) event.preventDefault(); // a key held down labels nothing more
});
byId("by").addEventListener("focusout", () => {
  const name = byId("by").value.trim();
  if (name && name !== by) remember(NAME, name), start(name);
  else byId("by").value = by;
});
for (const button of byId("answers").children) button.addEventListener("click", () => act(button.dataset.key));
byId("save").addEventListener("click", save);
start(recall(NAME) ?? "");
