// The review page. Text from a source or a teacher is only ever set as `textContent` or `value`.
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const pictures = new Map(data.pictures.map(([path, url, whyNot]) => [path, { url, whyNot }]));

// The work: what the user has changed in this browser, laid over the edits of the run's last build.
// `units` maps "input id/label" to a text, or to null for the teacher's own. `was` maps it to the text replaced.
// `excluded` maps a pair id to a boolean.
let work = load();

function load() {
  try {
    return { units: {}, was: {}, excluded: {}, ...JSON.parse(localStorage.getItem(data.store)) };
  } catch {
    return { units: {}, was: {}, excluded: {} };
  }
}

function keep() {
  try {
    localStorage.setItem(data.store, JSON.stringify(work));
  } catch {
    notify("This browser cannot keep your work. Save the edits before you leave the page.");
  }
  refresh();
}

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: false });
}

const teachers = new Map(data.pairs.flatMap((pair) => pair.sides.flatMap((side) => side.units.map((text, unit) => [`${side.id}/${data.labels[unit]}`, text]))));

function keptEdit(inputId, label) {
  const key = `${inputId}/${label}`;
  if (work.units[key] === undefined) return data.edits.units[inputId]?.[label] ?? null;
  return work.units[key] === null ? null : { text: work.units[key], was: work.was[key] ?? teachers.get(key) };
}

// An edit that was made for other text is saved with the rest, but is not laid over this text.
function editOf(inputId, label) {
  const edit = keptEdit(inputId, label);
  return edit && edit.was === teachers.get(`${inputId}/${label}`) ? edit.text : null;
}

const builtExcluded = new Set(Object.keys(data.edits.excluded));
const isExcluded = (pairId) => work.excluded[pairId] ?? builtExcluded.has(pairId);
const isEdited = (pair) => pair.sides.some((side) => data.labels.some((label) => editOf(side.id, label) !== null));
const textOf = (side, unit) => editOf(side.id, data.labels[unit]) ?? side.units[unit] ?? "";
const isWeak = (side, unit) => (side.support[unit] ?? 1) < 0.5;

function editLines() {
  const inputs = new Set([...Object.keys(data.edits.units), ...Object.keys(work.units).map((key) => key.split("/")[0])]);
  const lines = [...inputs].flatMap((input) => {
    const edits = data.labels.map((label) => [label, keptEdit(input, label)]).filter(([, edit]) => edit);
    const by = (part) => Object.fromEntries(edits.map(([label, edit]) => [label, edit[part] ?? undefined]));
    return edits.length ? [{ input, units: by("text"), was: by("was") }] : [];
  });
  const pairs = new Set([...builtExcluded, ...Object.keys(work.excluded)]);
  return [...lines, ...[...pairs].filter(isExcluded).map((pair) => ({ pair, exclude: true }))];
}

function save() {
  const text = editLines().map((line) => `${JSON.stringify(line)}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ndjson" }));
  Object.assign(document.createElement("a"), { href, download: "edits.jsonl" }).click();
  notify("Saved as edits.jsonl, with your downloads. To apply it: distill build DIR --edits edits.jsonl");
}

function toggleExcluded(pair) {
  work.excluded[pair.id] = !isExcluded(pair.id);
  keep();
}

function undo(pair) {
  for (const side of pair.sides) {
    for (const label of data.labels) if (editOf(side.id, label) !== null) work.units[`${side.id}/${label}`] = null;
  }
  work.excluded[pair.id] = false;
  keep();
}

// The cards. Each is made once, and `refresh` runs its painters, since several pairs may show one input.
let matching = [];
let cards = [];
let painters = [];

function copyOf(template, texts) {
  const element = byId(template).content.firstElementChild.cloneNode(true);
  for (const [name, text] of Object.entries(texts)) {
    Object.assign(element.querySelector(`.${name}`), { textContent: text ?? "", hidden: !text });
  }
  return element;
}

function makeField(side, unit) {
  const label = data.labels[unit];
  const field = copyOf("field", { unit: label });
  const [box, score, was] = ["textarea", ".score", ".was"].map((name) => field.querySelector(name));
  const support = side.support[unit] ?? null;
  field.classList.add(`u${unit % 8}`);
  field.dataset.support = support ?? 2;
  box.addEventListener("input", () => {
    work.units[`${side.id}/${label}`] = box.value.trim() === side.units[unit] ? null : box.value.trim();
    work.was[`${side.id}/${label}`] = side.units[unit];
    keep();
  });
  painters.push(() => {
    const text = textOf(side, unit);
    const edited = editOf(side.id, label) !== null;
    const token = data.tokens.find((name) => text.includes(name));
    const problem = token ? `${token} cannot stand in a unit.` : !text && unit === data.labels.length - 1 && "This unit cannot be empty.";
    if (box.value.trim() !== text) box.value = text;
    score.textContent = edited ? "edited" : support === null ? "" : (Math.floor(100 * support) / 100).toFixed(2);
    score.classList.toggle("unsupported", !edited && isWeak(side, unit));
    field.classList.toggle("edited", edited);
    was.classList.toggle("problem", Boolean(problem));
    Object.assign(was, { hidden: !edited, textContent: problem || `The teacher wrote: ${side.units[unit] || "nothing"}` });
  });
  return field;
}

function makeSide(side) {
  const { url, whyNot } = pictures.get(side.image) ?? {};
  const fault = side.fault ?? (side.units.length ? null : "Waiting for the teacher.");
  const texts = { role: side.role, kind: side.kind.replace("_", " and "), text: side.text, path: side.image };
  const element = copyOf("side", { ...texts, "no-image": whyNot, fault });
  if (url) Object.assign(element.querySelector("img"), { src: url, alt: `The image of the ${side.role.toLowerCase()}` });
  else element.querySelector("img").remove();
  element.querySelector(".fields").append(...side.units.map((_, unit) => makeField(side, unit)));
  return element;
}

function makeCard(pair) {
  const card = copyOf("pair", { subset: pair.subset, row: `row ${pair.row}`, badge: pair.dropped && `dropped: ${pair.dropped}` });
  const [undoButton, excludeButton] = card.querySelectorAll("button");
  card.dataset.pair = pair.id;
  card.querySelector(".sides").append(...pair.sides.map(makeSide));
  undoButton.addEventListener("click", () => (undo(pair), card.focus()));
  excludeButton.addEventListener("click", () => toggleExcluded(pair));
  painters.push(() => {
    card.classList.toggle("excluded", isExcluded(pair.id));
    excludeButton.textContent = isExcluded(pair.id) ? "Excluded: include again" : "Exclude";
    undoButton.hidden = !isEdited(pair);
  });
  return card;
}

function refresh() {
  for (const paint of painters) paint();
  const lines = editLines();
  const units = lines.reduce((sum, line) => sum + Object.keys(line.units ?? {}).length, 0);
  byId("count").value = `${matching.length} pairs · ${units} edited · ${lines.filter((line) => line.exclude).length} excluded`;
  byId("more").hidden = cards.length >= matching.length;
}

function showMore() {
  const added = matching.slice(cards.length, cards.length + PAGE).map(makeCard);
  cards.push(...added);
  byId("pairs").append(...added);
  refresh();
}

// The filters. They run only when one changes, so that a pair does not vanish while it is being edited.
const FILTERS = {
  search: (pair, value) => {
    const texts = pair.sides.flatMap((side) => [side.id, side.text, side.image, ...side.units, ...side.units.map((_, unit) => textOf(side, unit))]);
    const all = [pair.id, ...texts].join("\n").toLowerCase();
    return value.toLowerCase().split(/\s+/).every((word) => all.includes(word));
  },
  show: (pair, value) =>
    ({
      unsupported: () => pair.sides.some((side) => side.units.some((_, unit) => isWeak(side, unit))),
      edited: () => isEdited(pair),
      excluded: () => isExcluded(pair.id),
    })[value](),
  unit: (pair, value) => pair.sides.some((side) => isWeak(side, data.labels.indexOf(value))),
  kind: (pair, value) => pair.sides.some((side) => side.kind === value),
  subset: (pair, value) => pair.subset === value,
};

function filter() {
  const chosen = Object.entries(FILTERS).filter(([id]) => byId(id).value);
  matching = data.pairs.filter((pair) => chosen.every(([id, fits]) => fits(pair, byId(id).value)));
  [cards, painters] = [[], []];
  byId("pairs").replaceChildren();
  showMore();
}

// The keyboard. The current pair is the one that has the focus.
const place = () => cards.indexOf(document.activeElement.closest("article"));

function move(step) {
  const to = Math.max(0, place() + step);
  if (to >= cards.length) showMore();
  cards[to]?.focus({ preventScroll: true });
  cards[to]?.scrollIntoView({ block: "nearest" });
}

function editWeakest(card) {
  const fields = [...card.querySelectorAll(".field")].sort((one, other) => one.dataset.support - other.dataset.support);
  const box = (fields.find((field) => !field.classList.contains("edited")) ?? fields[0])?.querySelector("textarea");
  box?.focus();
  box?.setSelectionRange(box.value.length, box.value.length);
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const [card, pair] = [cards[place()], matching[place()]];
  const leave = () => (card ? card.focus() : move(1));
  const anywhere = { j: () => move(1), k: () => move(-1), s: save, "/": () => byId("search").select() };
  const onAPair = { e: () => editWeakest(card), x: () => toggleExcluded(pair), u: () => undo(pair) };
  const isTyping = event.target.matches("textarea, input, select");
  const action = (isTyping ? { Enter: leave, Escape: leave } : { ...anywhere, ...(card ? onAPair : {}) })[event.key];
  if (action && !(event.key === "Enter" && event.target.matches("select"))) {
    event.preventDefault();
    action();
  }
});

const choices = { unit: data.labels, kind: data.pairs.flatMap((pair) => pair.sides.map((side) => side.kind)), subset: data.pairs.map((pair) => pair.subset) };
for (const [id, values] of Object.entries(choices)) byId(id).append(...[...new Set(values)].map((value) => new Option(value, value)));
for (const id of Object.keys(FILTERS)) byId(id).addEventListener(id === "search" ? "input" : "change", filter);
byId("more").addEventListener("click", showMore);
byId("save").addEventListener("click", save);
addEventListener("storage", () => ((work = load()), refresh())); // the page is open in another tab too
filter();
cards[0]?.focus({ preventScroll: true });
