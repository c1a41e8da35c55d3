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

export const count = new Intl.NumberFormat("en").format;

/** A number that is not `whole` has the three digits that the page keeps, so 0.9996 is 1.00. */
export function format(value, whole = false) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return value ?? "";
  if (whole || value === 0 || Math.abs(value) >= 100) return count(value);
  return Math.abs(value) < 0.001 ? value.toExponential(2) : value.toPrecision(3);
}

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const position = (chrom, pos) => `${chrom}:${count(pos)}`;

/** Save a file. Its name is made plain, as it comes from users' labels. */
export function download(name, extension, blob) {
  const href = URL.createObjectURL(blob);
  const plainName = name.replace(/[^\p{L}\p{N}]+/gu, "_").replace(/^_|_$/g, "");
  make("a", { href, download: `${plainName.slice(0, 100)}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
