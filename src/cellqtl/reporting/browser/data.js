// Unpacks the data that `page_data.py` put in the page. Rows are held as an object with an array for each column.

async function inflate(element) {
  const binary = atob(element.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < binary.length; place++) bytes[place] = binary.charCodeAt(place);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

async function unpack(name) {
  const element = document.getElementById(`data-${name}`);
  return element ? JSON.parse(await inflate(element)) : {};
}

export const contents = await unpack("contents");

/** Every gene, in genome order. In all other rows, `gene_id` is a place in these arrays. */
export const genes = await unpack("genes");

export const listingNamed = (name) => contents.listings.find((listing) => listing.name === name);

export const hasColumn = (listing, name) => listing.columns.some((column) => column.name === name);

export const size = (rows) => Object.values(rows)[0]?.length ?? 0;

export const mapColumns = (rows, change) =>
  Object.fromEntries(Object.entries(rows).map(([name, values]) => [name, change(values, name)]));

/** The rows at whose places `isWanted` is true. */
export function where(rows, isWanted) {
  const places = d3.range(size(rows)).filter(isWanted);
  return mapColumns(rows, (values) => d3.permute(values, places));
}

/** The same rows, as an object each. */
export const records = (rows) => d3.range(size(rows)).map((place) => mapColumns(rows, (values) => values[place]));

function joined(blocks) {
  return mapColumns(blocks[0] ?? {}, (_, name) => [].concat(...blocks.map((block) => block[name])));
}

const blocksOf = (name) => [...document.querySelectorAll(`script[id^="data-${name}-"]`)];

export async function allRows(name) {
  return joined(await Promise.all(blocksOf(name).map(async (block) => JSON.parse(await inflate(block)))));
}

export async function rowsOfGene(name, gene) {
  const rows = await unpack(`${name}-${Math.floor(gene / contents.genesInBlock)}`);
  return where(rows, (place) => rows.gene_id[place] === gene);
}

/** The rows that `isWanted(rows, place)` picks. Only blocks whose JSON holds the value `clue` are parsed. */
export async function findRows(name, clue, isWanted) {
  const found = await Promise.all(
    blocksOf(name).map(async (block) => {
      const text = await inflate(block);
      if (!text.includes(JSON.stringify(clue))) return [];
      const rows = JSON.parse(text);
      return [where(rows, (place) => isWanted(rows, place))];
    }),
  );
  return joined(found.flat());
}
