// The review page: its cards, filters and keys. `edits.js` holds the work.
const PAGE = 20;
const pictures = new Map(data.pictures.map(([path, url, whyNot]) => [path, { url, whyNot }]));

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
  const shown = side.images.map((path) => pictures.get(path));
  const fault = side.pending ? "Waiting for the teacher." : side.fault;
  const texts = { role: side.role, kind: side.kind.replace("_", " and "), text: side.text, path: side.images.join(", ") };
  const element = copyOf("side", { ...texts, "no-image": shown.find((each) => each.whyNot)?.whyNot, fault, answer: side.answer });
  const [source, refusal] = [".source", ".refusal"].map((name) => element.querySelector(name));
  const alt = (at) => `${shown.length > 1 ? `Image ${at + 1}` : "The image"} of the ${side.role.toLowerCase()}`;
  const images = shown.flatMap(({ url }, at) => (url ? [Object.assign(new Image(), { src: url, alt: alt(at) })] : []));
  images.forEach((image) => image.addEventListener("click", () => zoom([image])));
  source.prepend(...images);
  source.classList.toggle("several", shown.length > 1);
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
