// Builds the page's elements. Users' labels only ever become text nodes.

export function make(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

export const note = (text) => make("p", { className: "note" }, text);

/** The address of a gene's, variant's or region's page, or of a search. */
export const address = (kind, value) => `#${new URLSearchParams({ [kind]: value })}`;

export const link = (kind, value, text = value) => make("a", { href: address(kind, value) }, text);

const wholeNumbers = new Intl.NumberFormat("en");

export function format(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value)) return wholeNumbers.format(value);
  return Math.abs(value) < 0.001 ? value.toExponential(1) : value.toPrecision(3);
}

export const counted = (number, noun) => `${format(number)} ${noun}${number === 1 ? "" : "s"}`;

export const position = (chrom, pos) => `${chrom}:${format(pos)}`;

/** Save a file. Its name is made plain, as it comes from users' labels. */
export function download(name, extension, blob) {
  const href = URL.createObjectURL(blob);
  const plainName = name.replace(/[^\p{L}\p{N}]+/gu, "_").replace(/^_|_$/g, "");
  make("a", { href, download: `${plainName.slice(0, 100)}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
