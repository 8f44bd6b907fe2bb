// What both pages share. Data reaches the page only as text nodes and attribute values.

const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const data = JSON.parse($("#data").textContent);
const FOLDED_CHARACTERS = 2000;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 4 }).format;
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const dollars = (cost) => (cost < 0.0001 && cost ? "<$0.0001" : `$${cost.toFixed(4)}`);

// Gives each name a colour, in order of appearance.
function palette(names = []) {
  const places = new Map(names.map((name, place) => [name, place]));
  return (name) => {
    if (!places.has(name)) places.set(name, places.size);
    return `hue-${places.get(name) % data.hues}`;
  };
}

function prose(text, tag = "p") {
  if (text.length < 1.5 * FOLDED_CHARACTERS) return html(tag, { class: "text" }, text);
  const unfold = () => folded.replaceChildren(text);
  const rest = counted(text.length - FOLDED_CHARACTERS, "more character");
  const more = html("button", { class: "more", type: "button", click: unfold }, `Show ${rest}`);
  const folded = html(tag, { class: "text" }, `${text.slice(0, FOLDED_CHARACTERS)}… `, more);
  return folded;
}

// The words of a search, all of which must occur.
const searchWords = () => $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);

$("#theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});
