// Saves a figure as a file that stands on its own.

import { download, make } from "cellqtl/dom.js";

const PIXELS_PER_UNIT = 3;

/** Dark on white, whichever theme the page has. */
function standalone(svg) {
  const copy = svg.cloneNode(true);
  copy.setAttribute("color", "#111");
  copy.setAttribute("font-family", "Helvetica, Arial, sans-serif");
  copy.removeAttribute("style");
  d3.select(copy).selectAll("style").remove();
  d3.select(copy).insert("rect", ":first-child").attr("width", "100%").attr("height", "100%").attr("fill", "#fff");
  return new XMLSerializer().serializeToString(copy);
}

function saveSvg(svg) {
  download(svg.ariaLabel, "svg", new Blob([standalone(svg)], { type: "image/svg+xml" }));
}

async function savePng(svg) {
  const image = make("img", { src: `data:image/svg+xml,${encodeURIComponent(standalone(svg))}` });
  await image.decode();
  const canvas = make("canvas", { width: image.width * PIXELS_PER_UNIT, height: image.height * PIXELS_PER_UNIT });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => download(svg.ariaLabel, "png", blob));
}

/** Give a `<figure>` the buttons that save its chart. */
export function withSaving(figure) {
  const svg = figure.querySelector("svg");
  const button = (text, save) => make("button", { onclick: () => save(svg), ariaLabel: `Save as ${text}` }, text);
  figure.append(make("figcaption", {}, button("SVG", saveSvg), button("PNG", savePng)));
  return figure;
}
