// The review page's work: changing, undoing, saving and opening edits.
const MOST_STEPS = 500;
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
