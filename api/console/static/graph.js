// Draws a run's graph on the server's layout. News changes the cards, and never moves them.

import { h, icon, morph, on, svg, word } from "./dom.js";
import { duration } from "./times.js";
import { Viewport, direction } from "./viewport.js";

/** As api/diagram/theme.py has them. */
const CARD_HEIGHT = 78;
const ARROW = 8;
const MANY_EDGES = 500;
const MANY_CARDS = 500;

/** A name that may go on to a second line after a separator. */
const breakable = (name) => name.split(/(?<=[_./:])/).flatMap((part) => [part, h("wbr")]);

export class Graph {
  #places = [];
  /** The place of each node: its own, or that of its folded group. */
  #placeOf = [];
  #paths = new Map();

  constructor(element, model) {
    this.model = model;
    this.viewport = new Viewport(element.querySelector(".viewport"));
    on(element, "click", "[data-zoom]", (button) => this.viewport.step(button.dataset.zoom));
    on(element, "keydown", ".node", (card, event) => this.#walk(card, event));
  }

  draw({ layout, cards, error }) {
    this.#places = [];
    this.#placeOf = [];
    this.#paths = new Map();
    if (!layout) return this.viewport.element.replaceChildren(h("p", { class: "empty" }, error));
    this.width = layout.card_width;
    this.#places = layout.places.map((place, index) => this.#place(this.model.nodes[cards[index]], place, index));
    for (const [parent, child, path] of layout.edges) this.#paths.set(`${parent} ${child}`, path);
    const heads = [...new Set(layout.edges.map(([, child]) => child))];
    this.near = svg("path", { class: "near" });
    this.critical = svg("path", { class: "critical" });
    this.criticalHeads = svg("path", { class: "heads critical" });
    const edges = svg(
      "svg",
      { class: `edges${layout.edges.length > MANY_EDGES ? " many" : ""}`, width: layout.width, height: layout.height, "aria-hidden": true },
      ...layout.panels.map(([x, y, width, height]) => svg("rect", { x, y, width, height, rx: 14 })),
      svg("path", { d: [...this.#paths.values()].join("") }),
      svg("path", { class: "heads", d: heads.map((index) => this.#head(index)).join("") }),
      this.near,
      this.critical,
      this.criticalHeads,
    );
    const canvas = h("div", { class: `canvas${this.#places.length > MANY_CARDS ? " crowded" : ""}` }, edges);
    for (const place of this.#places) canvas.append(place.element);
    const first = this.#foremost();
    this.#rove(first);
    this.viewport.show(canvas, layout.width, layout.height, { x: first.x + this.width / 2, y: first.y });
    this.paint(this.model.cards.keys());
  }

  /** Bring the cards of these nodes up to date. */
  paint(nodes) {
    if (!this.#places.length) return;
    for (const place of new Set([...nodes].map((at) => this.#placeOf[at]))) this.#fill(place);
    const path = this.model.critical.map((at) => this.#placeOf[at].index);
    this.critical.setAttribute("d", path.slice(1).map((child, at) => this.#paths.get(`${path[at]} ${child}`)).join(""));
    this.criticalHeads.setAttribute("d", path.slice(1).map((index) => this.#head(index)).join(""));
    this.#mark("critical", this.model.critical);
  }

  /** Let the durations of nodes at work count up. */
  tick() {
    for (const place of this.#places) if (place.going) this.#fill(place);
  }

  /** Dim all but these nodes; with null, none. */
  highlight(nodes) {
    this.viewport.element.classList.toggle("finding", Boolean(nodes));
    this.#mark("found", nodes ?? []);
  }

  select(at) {
    const place = this.#placeOf[at];
    for (const each of this.#places) each.element.ariaPressed = each === place;
    const touches = ([ends]) => ends.split(" ").includes(String(place?.index));
    this.near?.setAttribute("d", [...this.#paths].filter(touches).map(([, path]) => path).join(""));
    if (place) this.#rove(place);
  }

  reveal(at) {
    const place = this.#placeOf[at];
    if (place) this.viewport.reveal(place.x, place.y - CARD_HEIGHT / 2, this.width, CARD_HEIGHT);
  }

  focus() {
    this.current?.element.focus({ preventScroll: true });
  }

  /** The card to look at first: one that failed, or else one under way, or else the leftmost. */
  #foremost() {
    for (const state of ["failed", "running", "retrying", "waiting", "queued"]) {
      const at = this.model.cards.findIndex((card) => card.state === state);
      if (at >= 0) return this.#placeOf[at];
    }
    return this.#places.reduce((best, place) => (place.x < best.x ? place : best));
  }

  #place(node, [label, appLabel, x, y], index) {
    const group = node.group?.folded ? node.group : null;
    const which = group ? { "data-group": group.id } : { "data-node": node.name };
    const element = h("button", { class: "node", tabindex: -1, "data-app": node.colour, ...which }, h("span"));
    element.style.cssText = `left: ${x}px; top: ${y - CARD_HEIGHT / 2}px; width: ${this.width}px; height: ${CARD_HEIGHT}px`;
    const place = { index, node, group, element, x, y, appLabel, label: group?.label ?? label };
    for (const at of group?.members ?? [node.at]) this.#placeOf[at] = place;
    return place;
  }

  #fill(place) {
    const { node, group, element } = place;
    const card = group ? this.model.sum(group) : this.model.cards[node.at];
    const took = card.started && duration((card.ended ?? this.model.now) - card.started);
    const timing = [card.attempts > 1 && `try ${card.attempts}`, took].filter(Boolean).join(" · ");
    place.going = Boolean(card.started && !card.ended);
    element.dataset.state = card.state;
    element.title = [group?.label ?? node.name, card.gist].filter(Boolean).join("\n");
    const face = h(
      "span",
      { class: "node-face" },
      h("span", { class: "node-app" }, place.appLabel),
      h("span", { class: "node-line" }, h("strong", {}, ...breakable(place.label)), group && h("span", { class: "tag" }, `× ${group.members.length.toLocaleString("en")}`)),
      h("span", { class: "node-line" },
        h("span", { class: "node-state" }, icon(card.state), word(card.state)),
        card.held && h("span", { class: "node-state", "data-state": "held" }, icon("held"), "held"),
        h("span", { class: "node-time" }, timing)),
      h("span", { class: `node-gist${card.gist.startsWith("= ") ? " value" : ""}` }, card.gist),
      card.progress !== null && h("progress", { value: card.progress, "aria-hidden": true }),
    );
    morph(element.firstChild, face);
  }

  #mark(name, nodes) {
    const marked = new Set(nodes.map((at) => this.#placeOf[at]));
    for (const place of this.#places) place.element.classList.toggle(name, marked.has(place));
  }

  #head(index) {
    const { x, y } = this.#places[index];
    return `M${x},${y}l${-ARROW - 1},-4.5v9z`;
  }

  /** Only one card is a stop for the Tab key. The arrows lead to the rest. */
  #rove(place) {
    if (this.current) this.current.element.tabIndex = -1;
    this.current = place;
    place.element.tabIndex = 0;
  }

  #walk(card, event) {
    const [dx, dy] = direction(event) ?? [];
    if (dx === undefined) return;
    event.preventDefault();
    const from = this.#places.find((place) => place.element === card);
    const cost = ({ x, y }) => {
      const [ahead, aside] = [(x - from.x) * dx + (y - from.y) * dy, (x - from.x) * dy + (y - from.y) * dx];
      return ahead > 1 ? ahead + 3 * Math.abs(aside) : Infinity;
    };
    const next = this.#places.reduce((best, place) => (cost(place) < cost(best) ? place : best), from);
    this.#rove(next);
    this.reveal(next.node.at);
    this.focus();
  }
}
