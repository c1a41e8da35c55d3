// Brings the overview to life, and shows the page that the address names.

import { genes, listingNamed } from "cellqtl/data.js";
import { address, make } from "cellqtl/dom.js";
import { genePage } from "cellqtl/gene_page.js";
import { withSaving } from "cellqtl/saving.js";
import { genesStartingWith, regionPage, search, variantPage } from "cellqtl/search.js";
import { wholeTable } from "cellqtl/table.js";

const N_SUGGESTIONS = 8;
const [overview, page] = ["overview", "page"].map((id) => document.getElementById(id));
const [bar, main] = ["nav", "main"].map((name) => document.querySelector(name));
const reportTitle = document.title;
const subject = make("b", { className: "subject" });

function addSearch() {
  const hint = "Gene, variant or region";
  const input = make("input", { type: "search", placeholder: hint, ariaLabel: hint, autocomplete: "off" });
  const suggestions = make("datalist", { id: "suggestions" });
  input.setAttribute("list", suggestions.id);
  input.oninput = () => {
    const alike = input.value.trim().length > 1 ? genesStartingWith(input.value).slice(0, N_SUGGESTIONS) : [];
    suggestions.replaceChildren(
      ...alike.map((gene) => make("option", { value: genes.gene_name[gene] }, genes.gene_id[gene])),
    );
  };
  const form = make("form", { role: "search" }, input, suggestions, make("button", {}, "Find"));
  form.onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) location.hash = address("search", input.value.trim());
    input.value = "";
  };
  bar.querySelector(".home").after(subject);
  bar.append(form);
}

/** Every group of panels gets a menu, and all show the same cell type. */
function addCellTypeMenus() {
  const groups = overview.querySelectorAll(".panels");
  const choose = (chosen) => {
    for (const group of groups) {
      for (const [number, panel] of group.querySelectorAll(".panel").entries())
        panel.classList.toggle("other", number !== chosen);
      for (const menu of group.querySelectorAll("select")) menu.selectedIndex = chosen;
    }
  };
  for (const group of groups) {
    const options = [...group.querySelectorAll("h4")].map((name) => make("option", {}, name.textContent));
    const menu = make("select", { onchange: () => choose(menu.selectedIndex) }, ...options);
    if (options.length > 1) group.prepend(make("label", { className: "controls" }, "Cell type", menu));
  }
  choose(0);
}

async function pageAt(kind, value) {
  const gene = kind === "gene" ? genes.gene_id.indexOf(value) : -1;
  if (gene >= 0) return genePage(gene, main.clientWidth - 2 * Number.parseFloat(getComputedStyle(main).paddingLeft));
  const made = await { variant: variantPage, region: regionPage }[kind]?.(value);
  const found = made ?? (await search(value));
  return found.content ? found : { ...(await pageAt(...parse(found.address))), address: found.address };
}

const parse = (hash) => [...new URLSearchParams(hash.slice(1))][0] ?? ["", ""];

async function show() {
  const asked = location.hash;
  const [kind, value] = parse(asked);
  const isOverview = !["gene", "variant", "region", "search"].includes(kind) || !value;
  main.ariaBusy = "true";
  const shown = isOverview ? { title: "", content: [] } : await pageAt(kind, value);
  if (location.hash !== asked) return; // the reader has moved on
  if (shown.address) history.replaceState(null, "", shown.address);
  const heading = make("h1", { tabIndex: -1 }, shown.title);
  page.replaceChildren(...(isOverview ? [] : [heading, ...shown.content]));
  const wasOverview = !overview.hidden;
  overview.hidden = !isOverview;
  page.hidden = isOverview;
  subject.textContent = shown.title;
  document.title = isOverview ? reportTitle : `${shown.title} - ${reportTitle}`;
  if (!isOverview) {
    scrollTo(0, 0);
    heading.focus({ preventScroll: true });
  } else if (!wasOverview) {
    document.getElementById(kind)?.scrollIntoView();
  }
  main.ariaBusy = "false";
}

addSearch();
addCellTypeMenus();
overview.querySelectorAll("figure").forEach(withSaving);
for (const place of overview.querySelectorAll("[data-listing]"))
  place.append(wholeTable(listingNamed(place.dataset.listing)));
document.body.classList.add("scripted");
// Whatever the browser scrolls to must clear the bar, whose height depends on the screen.
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
addEventListener("hashchange", show);
await show();
