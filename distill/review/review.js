// The review page.
const PAGE = 20;
const MOST_STEPS = 500;
const pictures = new Map(data.pictures.map(([path, url, whyNot]) => [path, { url, whyNot }]));
const sides = new Map(data.pairs.flatMap((pair) => pair.sides.map((side) => [side.id, side])));

// The work: what the user has changed in this browser, laid over the edits that the page was written with.
// A key is "input id/label", whose value is {text, was} or null, or a pair's id, whose value says if it is excluded.
// `changes` holds each key's `value`, and the page's own value that it was made `over`.
// `done` and `undone` hold steps, each the values that it has replaced, so that nothing is lost to a key.
let work = load();

function load() {
  return recall(data.store) ?? { changes: earlierChanges(), done: [], undone: [] };
}

// Unsaved work on a page of release 0.1.
function earlierChanges() {
  const { units = {}, was = {}, excluded = {} } = recall(data.earlierStore) ?? {};
  const edits = Object.entries(units).filter(([, text]) => text !== null).map(([key, text]) => [key, { text, was: was[key] ?? teachers(key) }]);
  return Object.fromEntries([...edits, ...Object.entries(excluded)].map(([key, value]) => [key, { value, over: written(key) }]));
}

function parts(key) {
  return [key.slice(0, key.indexOf("/")), key.slice(key.indexOf("/") + 1)];
}

function written(key) {
  const [input, label] = parts(key);
  return key.includes("/") ? (data.edits.units[input]?.[label] ?? null) : Object.hasOwn(data.edits.excluded, key);
}

function teachers(key) {
  const [input, label] = parts(key);
  const side = sides.get(input);
  return side && !side.pending ? (side.units[data.labels.indexOf(label)] ?? data.noEvidence) : undefined;
}

const same = (one, other) => (one?.text ?? one) === (other?.text ?? other) && one?.was === other?.was;

// If the run was built with something else since a change was made, that is the newer, and counts.
// Only a text that stands nowhere else yet is never hidden.
function valueOf(key) {
  const change = work.changes[key];
  return change && (same(change.over, written(key)) || (change.value?.text !== undefined && !change.saved)) ? change.value : written(key);
}

// Returns the values that it has replaced.
function put(values) {
  const before = Object.fromEntries(Object.keys(values).map((key) => [key, valueOf(key)]));
  for (const [key, value] of Object.entries(values)) work.changes[key] = { value, over: written(key) };
  return before;
}

function keep() {
  remember(data.store, work);
  refresh();
}

// All the typing in one visit to a unit is one step.
function change(values, continues = false) {
  const before = put(values);
  if (!continues) work.done = [...work.done.slice(-MOST_STEPS), before];
  keep();
}

// Undo and redo. A new change does not empty `undone`, which may hold the only copy of a text.
function step(from, to, verb) {
  const values = work[from].pop();
  if (!values) return notify(`There is nothing to ${verb}.`);
  work[to].push(put(values));
  keep();
  const [key] = Object.keys(values);
  const fits = (pair) => pair.id === key || pair.sides.some((side) => side.id === parts(key)[0]);
  if (!(matching[place()] && fits(matching[place()])) && matching.some(fits)) goTo(matching.findIndex(fits));
  const [pair, other] = [data.pairs.find(fits), verb === "undo" ? "r" : "u"];
  notify(`${verb === "undo" ? "Undone" : "Done again"}${pair ? `, in row ${pair.row}` : ""}. Press ${other} to reverse that.`);
}

// An edit that was made for other text is saved with the rest, but is not laid over this text.
function editOf(side, unit) {
  const key = `${side.id}/${data.labels[unit]}`;
  const edit = valueOf(key);
  return edit && edit.was === teachers(key) ? edit.text : null;
}

const unitsOf = (side) => (side.pending ? [] : [...data.labels.keys()]);
const isExcluded = (pair) => valueOf(pair.id);
const editedKeys = (pair) => pair.sides.flatMap((side) => unitsOf(side).filter((unit) => editOf(side, unit) !== null).map((unit) => `${side.id}/${data.labels[unit]}`));
const textOf = (side, unit) => editOf(side, unit) ?? side.units[unit] ?? "";
const isWeak = (side, unit) => (side.support[unit] ?? 1) < 0.5;
const isAsWritten = (side) => data.labels.every((label) => same(valueOf(`${side.id}/${label}`), written(`${side.id}/${label}`)));
const refusalOf = (side) => (isAsWritten(side) && data.refused[side.id]) || "";

function editLines() {
  const keys = Object.keys(work.changes);
  const inputs = new Set([...Object.keys(data.edits.units), ...keys.filter((key) => key.includes("/")).map((key) => parts(key)[0])]);
  const lines = [...inputs].flatMap((input) => {
    const edits = data.labels.map((label) => [label, valueOf(`${input}/${label}`)]).filter(([, edit]) => edit);
    const by = (part) => Object.fromEntries(edits.map(([label, edit]) => [label, edit[part] ?? undefined]));
    return edits.length ? [{ input, units: by("text"), was: by("was") }] : [];
  });
  const pairs = new Set([...Object.keys(data.edits.excluded), ...keys.filter((key) => !key.includes("/"))]);
  return [...lines, ...[...pairs].filter(valueOf).map((pair) => ({ pair, exclude: true }))];
}

function save() {
  download(data.file, editLines());
  for (const [key, { value }] of Object.entries(work.changes)) {
    if (same(value, valueOf(key))) work.changes[key] = { value, over: written(key), saved: true };
  }
  keep();
  const edits = `DIR --edits ${quoted(data.file)}`;
  notify(`Saved, with your downloads. To check every edit: distill review ${edits}. To apply them: distill build ${edits}`);
}

function valuesIn(line) {
  const { input, units, was, pair, exclude } = JSON.parse(line);
  if (typeof pair === "string" && typeof exclude === "boolean") return [[pair, exclude]];
  if (typeof input !== "string") throw new Error();
  return Object.entries(units).map(([label, text]) => {
    if (!data.labels.includes(label) || typeof text !== "string") throw new Error();
    return [`${input}/${label}`, { text, was: was?.[label] ?? teachers(`${input}/${label}`) }];
  });
}

async function openFile(file) {
  const values = [];
  for (const [index, line] of (await file.text()).split(/\r\n?|\n/).entries()) {
    try {
      if (line.trim()) values.push(...valuesIn(line));
    } catch {
      return notify(`Line ${index + 1} of ${file.name} is no edit of this run's units. distill review DIR --edits FILE says why.`);
    }
  }
  if (values.length) change(Object.fromEntries(values));
  notify(`${file.name} has ${values.length} edit(s), which now lie over your own. Press u to undo that.`);
}

const toggleExcluded = (pair) => change({ [pair.id]: !isExcluded(pair) });
const takeBack = (pair) => change(Object.fromEntries(editedKeys(pair).map((key) => [key, null])));

function zoom(images) {
  const dialog = byId("zoom");
  const next = images[dialog.open ? images.findIndex((image) => image.src === dialog.firstChild.src) + 1 : 0];
  if (!next || (dialog.open && next.src === dialog.firstChild.src)) return dialog.close();
  dialog.firstChild.src = next.src;
  dialog.images = images;
  if (!dialog.open) dialog.showModal();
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
  const key = `${side.id}/${label}`;
  let hasChanged = false;
  box.addEventListener("focus", () => (hasChanged = false));
  box.addEventListener("input", () => {
    const text = box.value.replace(/\s+/g, " ").trim();
    // Where no reply parses, a build needs every unit, also the empty ones.
    const others = side.units.length ? [] : data.labels.map((name, at) => [`${side.id}/${name}`, { text: textOf(side, at), was: data.noEvidence }]);
    change({ ...Object.fromEntries(others), [key]: text === side.units[unit] ? null : { text, was: teachers(key) } }, hasChanged);
    hasChanged = true;
  });
  box.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape" && hasChanged) step("done", "undone", "undo");
    if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) {
      event.preventDefault(); // a unit is one line, and what is typed next must not be taken for shortcuts
      document.execCommand("insertText", false, " ");
      notify("A unit is one line. Ctrl+Enter ends the edit, Tab goes to the next unit, and Escape cancels.");
    }
  });
  painters.push(() => {
    const text = textOf(side, unit);
    const edited = editOf(side, unit) !== null;
    const token = data.tokens.find((name) => text.includes(name));
    const problem = token ? `${token} cannot stand in a unit.` : !text && unit === data.labels.length - 1 && "This unit cannot be empty.";
    if (box.value.replace(/\s+/g, " ").trim() !== text.replace(/\s+/g, " ").trim()) box.value = text;
    score.textContent = edited ? "edited" : support === null ? "" : (Math.floor(100 * support) / 100).toFixed(2);
    score.classList.toggle("unsupported", data.isChecked && !edited && isWeak(side, unit));
    field.classList.toggle("edited", edited);
    was.classList.toggle("problem", Boolean(problem));
    Object.assign(was, { hidden: !edited, textContent: problem || `The teacher wrote: ${side.units[unit] || "nothing"}` });
  });
  return field;
}

function makeSide(side) {
  const { url, whyNot } = pictures.get(side.image) ?? {};
  const fault = side.pending ? "Waiting for the teacher." : side.fault;
  const texts = { role: side.role, kind: side.kind.replace("_", " and "), text: side.text, path: side.image };
  const element = copyOf("side", { ...texts, "no-image": whyNot, fault, answer: side.answer });
  const [image, refusal] = ["img", ".refusal"].map((name) => element.querySelector(name));
  if (url) Object.assign(image, { src: url, alt: `The image of the ${side.role.toLowerCase()}` });
  else image.remove();
  image.addEventListener("click", () => zoom([image]));
  element.querySelector(".fields").append(...unitsOf(side).map((unit) => makeField(side, unit)));
  painters.push(() => Object.assign(refusal, { textContent: `No build takes this: ${refusalOf(side)}.`, hidden: !refusalOf(side) }));
  return element;
}

function makeCard(pair) {
  const card = copyOf("pair", { subset: pair.subset, row: `row ${pair.row}`, badge: pair.dropped && `dropped: ${pair.dropped}` });
  const [undoButton, excludeButton] = card.querySelectorAll("button");
  card.dataset.pair = pair.id;
  card.querySelector(".sides").append(...pair.sides.map(makeSide));
  undoButton.addEventListener("click", () => (takeBack(pair), card.focus()));
  excludeButton.addEventListener("click", () => toggleExcluded(pair));
  painters.push(() => {
    card.classList.toggle("excluded", isExcluded(pair));
    excludeButton.textContent = isExcluded(pair) ? "Excluded: include again" : "Exclude";
    undoButton.hidden = !editedKeys(pair).length;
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
const weakest = (side) => (side.fault ? 0 : Math.min(2, ...side.support.filter((support) => support !== null)));

// The inputs that a pair is shown for: those with a weak unit, or else the one that is least supported.
function suspects(pair) {
  const least = Math.min(...pair.sides.map(weakest));
  return pair.sides.filter((side) => weakest(side) < 0.5 || weakest(side) === least);
}

function weakSides(pair) {
  const [kind, label] = [byId("kind").value, byId("unit").value];
  const hasWeakUnit = (side) => data.labels.some((name, unit) => (!label || name === label) && isWeak(side, unit));
  return pair.sides.filter((side) => (!kind || side.kind === kind) && hasWeakUnit(side));
}

const FILTERS = {
  search: (pair, value) => {
    const texts = pair.sides.flatMap((side) => [side.id, side.text, side.image, ...side.units, ...unitsOf(side).map((unit) => textOf(side, unit))]);
    const all = [pair.id, ...texts].join("\n").toLowerCase();
    return value.toLowerCase().split(/\s+/).every((word) => all.includes(word));
  },
  show: (pair, value) =>
    ({
      unsupported: () => weakSides(pair).length,
      dropped: () => pair.dropped,
      refused: () => pair.sides.some(refusalOf),
      edited: () => editedKeys(pair).length,
      excluded: () => isExcluded(pair),
    })[value](),
  unit: (pair) => weakSides(pair).length,
  kind: (pair, value) => suspects(pair).some((side) => side.kind === value),
  subset: (pair, value) => pair.subset === value,
};

function filter() {
  const chosen = Object.entries(FILTERS).filter(([id]) => byId(id).value);
  matching = data.pairs.filter((pair) => chosen.every(([id, fits]) => fits(pair, byId(id).value)));
  [cards, painters] = [[], []];
  byId("pairs").replaceChildren();
  showMore();
}

// The keyboard. The current pair is the one that has the focus, as long as it can be seen.
function isInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > Math.max(0, document.querySelector(".toolbar").getBoundingClientRect().bottom) + 40 && top < innerHeight - 40;
}

function place() {
  const card = document.activeElement.closest("article");
  return card && isInView(card) ? cards.indexOf(card) : -1;
}

function goTo(to) {
  while (to >= cards.length && cards.length < matching.length) showMore();
  cards[to]?.focus({ preventScroll: true });
  cards[to]?.scrollIntoView({ block: "nearest" });
}

const move = (by) => goTo(Math.max(0, place() < 0 ? cards.findIndex(isInView) : place() + by));

function editWeakest(card) {
  const fields = [...card.querySelectorAll(".field")].sort((one, other) => one.dataset.support - other.dataset.support);
  const box = (fields.find((field) => !field.classList.contains("edited")) ?? fields[0])?.querySelector("textarea");
  box?.focus();
  box?.setSelectionRange(box.value.length, box.value.length);
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.isComposing || ((event.ctrlKey || event.metaKey) && event.key !== "Enter")) return;
  const [card, pair, dialog] = [cards[place()], matching[place()], byId("zoom")];
  const leave = () => (card ? card.focus({ preventScroll: true }) : move(1));
  // With no pair in view, such a key only shows which pair it would act on.
  const onAPair = (action) => (card ? action : () => move(1));
  const shortcuts = {
    j: () => move(1),
    k: () => move(-1),
    s: save,
    o: () => byId("file").click(),
    "/": () => byId("search").select(),
    e: onAPair(() => editWeakest(card)),
    x: onAPair(() => toggleExcluded(pair)),
    z: onAPair(() => zoom([...card.querySelectorAll("img")])),
    u: onAPair(() => step("done", "undone", "undo")),
    r: onAPair(() => step("undone", "done", "redo")),
  };
  const staysOnEnter = event.target.matches("select") || (event.target.matches("textarea") && !event.ctrlKey && !event.metaKey);
  const typing = { Escape: leave, Enter: staysOnEnter ? null : leave };
  const keys = dialog.open ? { z: () => zoom(dialog.images) } : event.target.matches("textarea, input, select") ? typing : shortcuts;
  if (keys[event.key]) {
    event.preventDefault();
    keys[event.key]();
  }
});

const choices = { unit: data.labels, kind: data.pairs.flatMap((pair) => pair.sides.map((side) => side.kind)), subset: data.pairs.map((pair) => pair.subset) };
for (const [id, values] of Object.entries(choices)) byId(id).append(...[...new Set(values)].map((value) => new Option(value, value)));
for (const id of Object.keys(FILTERS)) byId(id).addEventListener(id === "search" ? "input" : "change", filter);
byId("more").addEventListener("click", showMore);
byId("save").addEventListener("click", save);
byId("open").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", ({ target }) => openFile(target.files[0]).finally(() => (target.value = "")));
byId("zoom").addEventListener("click", () => byId("zoom").close());
addEventListener("storage", () => ((work = load()), refresh())); // the page is open in another tab too
filter();
cards[0]?.focus({ preventScroll: true });
