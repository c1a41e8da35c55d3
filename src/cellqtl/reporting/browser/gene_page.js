// All that the run and its analyses know of one gene.

import { contents, genes, hasColumn, records, rowsOfGene, size } from "cellqtl/data.js";
import { counted, format, link, make, note, position } from "cellqtl/dom.js";
import { expression, forest, interaction, locus } from "cellqtl/gene_charts.js";
import { partTable } from "cellqtl/table.js";

const RUN_TABLES = ["genes", "sharing", "joint"];
const PANELS_AT_ONCE = 4;
const CONTROL_NOTE = "This is a negative control with shuffled genotypes, so any eQTL here is false.";
const FOLD_CHANGES = {
  effect: "log2_afc",
  isCall: (row) => row.is_active,
  unit: "log2 fold change",
  call: "borrowed call",
};

export async function genePage(number, width) {
  const gene = { id: genes.gene_id[number], name: genes.gene_name[number], tss: genes.tss[number] };
  const listings = contents.listings.filter((listing) => hasColumn(listing, "gene_id"));
  const names = ["plots", ...listings.map(({ name }) => name)];
  const rowsOf = Object.fromEntries(
    await Promise.all(names.map(async (name) => [name, await rowsOfGene(name, number)])),
  );
  const [own, sharing, [joint]] = RUN_TABLES.map((name) => records(rowsOf[name] ?? {}));
  const changes = records(rowsOf.interaction_effects ?? {});

  const section = (listing) => tableSection(listing, rowsOf[listing.name]);
  const ofRun = RUN_TABLES.flatMap((name) => listings.filter((listing) => listing.name === name));
  const ofAnalyses = listings.filter((listing) => !ofRun.includes(listing));
  return {
    title: gene.name,
    content: [
      note(whereIs(number)),
      ...(contents.isControl ? [make("p", { className: "failed" }, CONTROL_NOTE)] : []),
      make(
        "p",
        { className: "verdict" },
        verdict(own, sharing, joint),
        " ",
        ...direction(own, sharing),
        ...dependence(changes),
      ),
      ...forests(gene, sharing, Math.min(width, 560)),
      ...interactions(gene, changes, Math.min(width, 380)),
      ...panels(gene, own, records(rowsOf.plots), records(rowsOf.credible_sets ?? {}), width),
      ...[...ofRun, ...ofAnalyses].flatMap(section),
    ],
  };
}

function whereIs(number) {
  const [id, chrom, tss, strand] = ["gene_id", "chrom", "tss", "strand"].map((name) => genes[name][number]);
  if (tss === null) return `${id}, whose position is unknown.`;
  return `${id}, with its TSS at ${position(chrom, tss)}${["+", "-"].includes(strand) ? ` on the ${strand} strand` : ""}.`;
}

const isOwnCall = (row) => row.result === contents.ownCall;

const isTested = (row) => row.p_gene !== null;

function verdict(own, sharing, joint) {
  const nTested = own.filter(isTested).length;
  if (!nTested) return "This gene was not tested. The table gives the reason.";
  const nOwn = own.filter(isOwnCall).length;
  if (joint) {
    const label = joint.sharing
      ? `, and its eQTL is ${joint.sharing.replace("undetermined", "of undetermined sharing")}`
      : "";
    const status = `${joint.is_egene ? "An" : "Not an"} eGene (q = ${format(joint.q)})${label}.`;
    const nBorrowed = sharing.filter((row) => row.is_active).length;
    const borrowed = sharing.length ? ` and a borrowed call in ${nBorrowed}` : "";
    return `${status} Tested in ${counted(nTested, "cell type")}, it has an own call in ${nOwn}${borrowed}.`;
  }
  if (contents.ownCall === "eGene") return `${nOwn ? "An" : "Not an"} eGene (q = ${format(own.find(isTested).q)}).`;
  return `Tested in ${counted(nTested, "cell type")}, it has an own call in ${nOwn}.`;
}

/** Which allele raises expression, for the surest call. */
function direction(own, sharing) {
  const called = (rows) => rows.filter((row) => row.raising_allele !== null);
  const strongest = d3.least(called(own), (row) => row.p_nominal) ?? d3.least(called(sharing), (row) => row.lfsr);
  if (!strongest) return [];
  const { cell_type, variant_id, raising_allele, effect_allele, other_allele, beta, log2_afc } = strongest;
  const lowering = raising_allele === effect_allele ? other_allele : effect_allele;
  const amount =
    beta === undefined
      ? `a log2 fold change of ${format(Math.abs(log2_afc))}`
      : `${format(Math.abs(beta))} a copy, in ${contents.betaUnit}`;
  const where = contents.cellTypes.length > 1 ? `In ${cell_type}, at ` : "At ";
  return [where, link("variant", variant_id), `, ${raising_allele} gives more expression than ${lowering}: ${amount}.`];
}

/** A forest plot for each variant of `sharing.tsv`. Mostly, all cell types have the same. */
function forests(gene, sharing, width) {
  const byVariant = d3.groups(
    sharing.filter((row) => row.log2_afc !== null),
    (row) => row.variant_id,
  );
  if (!byVariant.length) return [];
  const charts = d3
    .sort(byVariant, ([, rows]) => -rows.length)
    .map(([, rows]) => forest(rows, gene, FOLD_CHANGES, width));
  return [
    make("h2", {}, "Fold changes"),
    note("Posterior means with 95% intervals, from all cell types together. Above 0, the first allele gives more."),
    make("div", { className: "row" }, ...charts),
  ];
}

/** By column. That of `level` is the trait's name. */
function headingsOfEffects() {
  const { columns } = contents.listings.find(({ name }) => name === "interaction_effects");
  return Object.fromEntries(columns.map(({ name, heading }) => [name, heading]));
}

/** An effect that changes sign can leave a gene without any call, so the verdict alone would mislead. */
function dependence(effects) {
  return d3
    .groups(effects, (row) => row.axis ?? headingsOfEffects().level)
    .map(([context, rows]) => {
      const cellTypes = [...new Set(rows.map((row) => row.cell_type))].join(", ");
      return ` It has an effect that depends on ${context} in ${cellTypes}.`;
    });
}

function interactions(gene, effects, width) {
  if (!effects.length) return [];
  const headings = headingsOfEffects();
  const charts = d3
    .groups(effects, (row) => row.cell_type)
    .flatMap(([, rows]) => interaction(rows, gene, headings, width));
  return [
    make("h2", {}, "Effects that change"),
    note("Each effect has a 95% interval. The genotypes' lines follow from it and the mean expression."),
    make("div", { className: "row" }, ...charts),
  ];
}

/** Each cell type's locus and expression, the strongest first. The later ones are drawn once the page is showing. */
function panels(gene, own, plots, members, width) {
  const tested = d3.sort(own.filter(isTested), (row) => row.p_gene);
  if (!tested.length) return [];
  const plotOf = d3.index(plots, (plot) => plot.cell_type);
  const window = d3.extent([gene.tss, ...plots.flatMap(({ first, last }) => [first, last])]);
  const panelWidth = width >= 1000 ? width / 2 - 12 : width;
  const isNarrow = panelWidth < 480;
  const boxesWidth = isNarrow ? panelWidth : 200;
  const draw = ({ cell_type }) => {
    const plot = plotOf.get(cell_type);
    const positions = members.filter((member) => member.cell_type === cell_type).map(({ pos }) => pos);
    const charts = [
      locus(plot, gene, positions, window, isNarrow ? panelWidth : panelWidth - boxesWidth),
      expression(plot, gene, boxesWidth),
    ];
    return make("div", { className: "pair" }, ...charts);
  };

  const waiting = tested.filter((row) => plotOf.has(row.cell_type));
  const grid = make("div", { className: "row", ariaBusy: "true" });
  const drawMore = () => {
    grid.append(...waiting.splice(0, PANELS_AT_ONCE).map(draw));
    if (waiting.length) setTimeout(() => grid.isConnected && drawMore());
    else grid.ariaBusy = null;
  };
  drawMore();

  const lacking = tested.filter((row) => !plotOf.has(row.cell_type)).map((row) => row.cell_type);
  const notes = [];
  if (plots.length) notes.push(PANEL_NOTE + (members.length ? " Purple ticks mark the credible sets' variants." : ""));
  if (lacking.length) notes.push(`No plot for ${lacking.join("; ")}. ${contents.noPlot}`);
  const command = make("code", {}, `cellqtl plot DIR --gene ${quoted(gene.id)} --out figure.pdf`);
  const inFull = make("p", { className: "note" }, "For every variant and donor, run ", command, ".");
  return [make("h2", {}, "Locus and expression"), ...notes.map(note), grid, inFull];
}

const PANEL_NOTE =
  "The loci are thinned. Grey points have p above 0.01, or no known LD. ◆ marks the variant of the boxes, which " +
  "span the middle half of the donors, after covariates and factors.";

/** Safe to paste into a shell. */
const quoted = (text) => (/^\w[\w.-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function tableSection(listing, rows) {
  if (!size(rows))
    return RUN_TABLES.includes(listing.name) ? [] : [make("h2", {}, listing.title), note("None for this gene.")];
  const isLong = listing.name === "significant_pairs";
  const options = { without: "gene_id", ...(isLong && { order: listing.order, pageSize: contents.firstRows }) };
  return [make("h2", {}, listing.title), note(listing.note), partTable(listing, rows, options)];
}
