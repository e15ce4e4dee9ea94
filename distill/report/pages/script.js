// The gallery's filters. Without this script, every pair and every variant is shown.
const PAGE = 12;
const [subset, outcome, variant, count, more] = ["subset", "outcome", "variant", "count", "more"].map((id) =>
  document.getElementById(id),
);
const pairs = [...document.querySelectorAll("article")];
let shown = PAGE;

const fits = (select, value) => !select.value || select.value === value;

function update() {
  const matching = pairs.filter((pair) => fits(subset, pair.dataset.subset) && fits(outcome, pair.dataset.outcome));
  const visible = new Set(matching.slice(0, shown));
  for (const pair of pairs) pair.hidden = !visible.has(pair);
  for (const target of document.querySelectorAll("[data-variant]")) target.hidden = !fits(variant, target.dataset.variant);
  count.value = matching.length ? `${visible.size} of ${matching.length} sampled pairs` : "No such pair in the sample";
  more.hidden = visible.size === matching.length;
}

for (const select of [subset, outcome]) {
  select.addEventListener("change", () => {
    shown = PAGE;
    update();
    const gallery = document.getElementById("gallery");
    if (gallery.getBoundingClientRect().top < 0) gallery.scrollIntoView();
  });
}
variant?.addEventListener("change", update);
more.addEventListener("click", () => {
  shown += 2 * PAGE;
  update();
});
update();
