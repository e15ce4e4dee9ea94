// What the review page and the label page share. Text from a source or a teacher is only set as `textContent` or `value`.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

function recall(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function remember(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
    notify(""); // whatever it said was about the work as it stood before
  } catch {
    notify("This browser cannot keep your work. Save it before you leave the page.");
  }
}

function download(name, lines) {
  const text = lines.map((line) => `${JSON.stringify(line)}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ndjson" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

const quoted = (name) => (/^[\w.-]+$/.test(name) ? name : `'${name.replaceAll("'", "'\\''")}'`);
