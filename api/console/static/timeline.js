// A row for each node or folded group: how long it waited once its parents had ended, and how long it ran.

import { h, icon, morph, on, svg, word } from "./dom.js";
import { duration } from "./times.js";

const PAGE = 300;
const TICKS = [0, 25, 50, 75, 100];
const UNDER_WAY = ["queued", "retrying", "waiting"];

export class Timeline {
  #limit = PAGE;

  constructor(element, model) {
    Object.assign(this, { element, model });
    element.append(h("div"));
    on(element, "click", "[data-more]", () => {
      this.#limit += PAGE;
      this.draw(...this.asked);
    });
  }

  /** `found` are the only nodes to show, or null for all. */
  draw(found, selected) {
    const { model } = this;
    this.asked = [found, selected];
    if (!model.started) {
      return morph(this.element.firstChild, h("div", { class: "empty" }, "The run has not started, so there is nothing to show."));
    }
    const nodes = found?.map((at) => model.nodes[at]) ?? model.nodes.filter(({ at, group }) => !group?.folded || group.members[0] === at);
    nodes.sort((a, b) => a.depth - b.depth);
    const length = Math.max(model.now - model.started, 1e-6);
    const critical = new Set(model.critical);
    const rows = nodes.slice(0, this.#limit).map((node) => {
      const group = !found && node.group?.folded ? node.group : null;
      return this.#row(node, group, length, critical, selected);
    });
    const label = (at) => svg("text", { x: `${at}%`, y: 14, "text-anchor": { 0: "start", 100: "end" }[at] ?? "middle", class: at % 50 ? "wide-only" : null }, at ? duration((length * at) / 100) : "0");
    const key = (kind, text) => h("span", { class: "number" }, h("i", { class: kind }), text);
    const head = h("div", { class: "lane lane-head" }, h("span", {}, "Node"), svg("svg", { "aria-hidden": true }, ...TICKS.map(label)), key("waited", "Waited"), key("ran", "Ran"));
    const left = nodes.length - rows.length;
    const more = left > 0 && h("p", { class: "empty" }, h("button", { class: "button", "data-more": "" }, `Show more of the other ${left.toLocaleString("en")}`));
    morph(this.element.firstChild, h("div", {}, head, ...rows, more));
  }

  #row(node, group, length, critical, selected) {
    const { model } = this;
    const members = group?.members ?? [node.at];
    const { state } = group ? model.sum(group) : model.cards[node.at];
    const spans = members.map((at) => this.#spans(at));
    const [waited, ran] = ["waited", "ran"].map((kind) => cover(spans.map((each) => each[kind])));
    const part = (time) => Math.min(100, Math.max(0, (100 * (time - model.started)) / length));
    const bar = (kind, span) => {
      const x = span && Math.min(part(span[0]), 99.7);
      return span && svg("rect", { class: kind, x: `${x}%`, width: `${Math.max(part(span[1]) - x, 0.3)}%` });
    };
    const took = (span) => h("span", { class: "number" }, span ? duration(span[1] - span[0]) : "–");
    const onPath = members.some((at) => critical.has(at));
    return h(
      "button",
      {
        class: "lane", id: `lane-${group ? "group" : "node"}-${node.at}`, "data-state": state,
        "data-group": group?.id, "data-node": group ? null : node.name,
        "aria-pressed": String(members.includes(selected)), title: `${word(state)}${onPath ? ", on the critical path" : ""}`,
      },
      h("span", { class: "lane-name" }, icon(state), h("span", { class: "clip" }, group?.label ?? node.name),
        group && h("span", { class: "tag" }, `× ${members.length.toLocaleString("en")}`), onPath && icon("path")),
      svg("svg", { "aria-hidden": true }, ...TICKS.map((at) => svg("line", { x1: `${at}%`, x2: `${at}%`, y2: "100%" })), bar("waited", waited), bar("ran", ran)),
      took(waited),
      took(ran),
    );
  }

  #spans(at) {
    const { model } = this;
    const { state, started, ended } = model.cards[at];
    const ready = model.ready(at);
    const waiting = UNDER_WAY.includes(state);
    // A gate does nothing but wait.
    if (!model.nodes[at].app) return { waited: ready && (started || waiting) && [ready, ended ?? model.now] };
    const until = waiting ? model.now : started;
    return {
      waited: ready && until && [Math.min(ready, until), until],
      ran: started && (ended || !waiting) && [started, ended ?? model.now],
    };
  }
}

/** From the earliest start to the latest end. */
function cover(spans) {
  const real = spans.filter(Boolean);
  return real.length ? real.reduce((all, span) => [Math.min(all[0], span[0]), Math.max(all[1], span[1])]) : null;
}
