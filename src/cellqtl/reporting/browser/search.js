// Finds a gene, variant or region, and makes the pages of the last two.

import { contents, findRows, genes, hasColumn, size } from "cellqtl/data.js";
import { address, count, counted, link, make, note, position } from "cellqtl/dom.js";
import { startsAWord } from "cellqtl/filters.js";
import { partTable } from "cellqtl/table.js";

const MOST_LISTED = 200;
const ONLY_LISTED_VARIANTS =
  "The report holds lead variants, significant pairs and the analyses' results. The run's pairs/ has every tested pair.";

const allGenes = d3.range(size(genes));

/** The genes with exactly this ID, or else with this symbol or unversioned ID in any case. */
export function genesNamed(text) {
  if (genes.gene_id.includes(text)) return [genes.gene_id.indexOf(text)];
  const plain = (id) => id.toLowerCase().replace(/^(ens[a-z]*\d+)\.\d+$/, "$1");
  const sought = plain(text);
  const isNamed = (id) => plain(id) === sought || id.toLowerCase().replace(/\.\d+$/, "") === sought;
  return allGenes.filter((gene) => isNamed(genes.gene_id[gene]) || genes.gene_name[gene].toLowerCase() === sought);
}

export function genesStartingWith(text) {
  const matches = startsAWord(text);
  return allGenes.filter((gene) => matches(genes.gene_name[gene]) || matches(genes.gene_id[gene]));
}

/** `chr1:100-200` or `1:100`, on a chromosome that has genes. A variant's ID that starts with its position works too. */
function parseRegion(text) {
  const match = text.replace(/[,\s]/g, "").match(/^(.+?)[:_](\d+)(?:[-–](\d+)|[:_].*)?$/);
  const plain = (chrom) => chrom?.toLowerCase().replace(/^chr/, "");
  const chrom = match && genes.chrom.find((name) => plain(name) === plain(match[1]));
  if (!chrom) return null;
  const [start, end] = d3.extent([Number(match[2]), Number(match[3] ?? match[2])]);
  return { chrom, start, end };
}

/** A heading and a table for each listing that has rows of a variant. */
async function tablesOfVariants(clue, isWanted) {
  const listings = contents.listings.filter((listing) => hasColumn(listing, "variant_id"));
  const found = await Promise.all(
    listings.map(async (listing) => [listing, await findRows(listing.name, clue, isWanted)]),
  );
  const withRows = found.filter(([, rows]) => size(rows));
  const content = withRows.flatMap(([listing, rows]) => [
    make("h2", {}, listing.title),
    note(listing.note),
    partTable(listing, rows, { order: listing.order }),
  ]);
  return { content, tables: withRows.map(([, rows]) => rows) };
}

function geneLinks(numbers) {
  const item = (gene) =>
    make("li", {}, link("gene", genes.gene_id[gene], genes.gene_name[gene]), make("small", {}, genes.gene_id[gene]));
  const list = make("ul", { className: "genes" }, ...numbers.slice(0, MOST_LISTED).map(item));
  return numbers.length > MOST_LISTED ? [list, note(`These are the first ${MOST_LISTED}.`)] : [list];
}

/** Null if the report has no such variant. */
export async function variantPage(id) {
  const { content, tables } = await tablesOfVariants(id, (rows, place) => rows.variant_id[place] === id);
  if (!tables.length) return null;
  const [{ chrom, pos, effect_allele, other_allele }] = tables;
  const where = `At ${position(chrom[0], pos[0])}. The effect allele is ${effect_allele[0]}, and the other ${other_allele[0]}.`;
  const itsGenes = d3.sort(new Set(tables.flatMap((rows) => rows.gene_id)));
  const listed = make("p", {}, `It is listed for ${counted(itsGenes.length, "gene")}:`);
  return { title: id, content: [note(`${where} ${ONLY_LISTED_VARIANTS}`), listed, ...geneLinks(itsGenes), ...content] };
}

/** Null if the text is no region. */
export async function regionPage(text) {
  const region = parseRegion(text);
  if (!region) return null;
  const { chrom, start, end } = region;
  const isInside = (name, pos) => name === chrom && start <= pos && pos <= end;
  const { content } = await tablesOfVariants(chrom, (rows, place) => isInside(rows.chrom[place], rows.pos[place]));
  const inside = allGenes.filter((gene) => isInside(genes.chrom[gene], genes.tss[gene]));
  const onChromosome = allGenes.filter((gene) => genes.chrom[gene] === chrom && genes.tss[gene] !== null);
  const nearest = d3.sort(onChromosome, (gene) => Math.abs(genes.tss[gene] - start)).slice(0, 5);
  return {
    title: start === end ? position(chrom, start) : `${position(chrom, start)}-${count(end)}`,
    content: [
      make("p", {}, inside.length ? `The TSS of ${counted(inside.length, "gene")} lies here:` : "The nearest genes:"),
      ...geneLinks(inside.length ? inside : nearest),
      note(
        `${content.length ? "The tables have the variants that lie here." : "No listed variant lies here."} ${ONLY_LISTED_VARIANTS}`,
      ),
      ...content,
    ],
  };
}

/** The page of what was typed, with the address that it keeps. For one gene, only the address. */
export async function search(text) {
  const named = genesNamed(text);
  if (named.length === 1) return { address: address("gene", genes.gene_id[named[0]]) };
  if (!named.length) {
    const id = /^rs\d+$/i.test(text) ? text.toLowerCase() : text;
    const variant = await variantPage(id);
    if (variant) return { ...variant, address: address("variant", id) };
    const region = await regionPage(text);
    if (region) return { ...region, address: address("region", text) };
  }
  const alike = named.length ? named : genesStartingWith(text);
  if (alike.length) return { title: `${counted(alike.length, "gene")} for "${text}"`, content: geneLinks(alike) };
  const advice = "Give a gene's ID or symbol, a variant's ID, or a region such as chr1:100000-200000.";
  return { title: `Nothing found for "${text}"`, content: [make("p", {}, advice), note(ONLY_LISTED_VARIANTS)] };
}
