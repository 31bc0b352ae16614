// The panel beside the graph. The server draws a node's; a group's is a list of its nodes.

import { ApiError, load, url } from "./api.js";
import { badge, h, icon, paced } from "./dom.js";
import { update } from "./live.js";
import { Log } from "./log.js";
import { STATES } from "./model.js";

const MEMBERS_SHOWN = 100;

export async function loadNode(run, query) {
  return (await load(url(["runs", run, "panel"], query))).getElementById("node-panel");
}

function title(text) {
  const close = h("button", { class: "button quiet square", "data-view": '{"node": null}', "aria-label": "Close the panel" }, icon("close"));
  return h("div", { class: "panel-title" }, h("h2", {}, text), close);
}

export class Panel {
  #shown = null;
  #log;
  #asked = 0;

  /** `view` gives what the address asks for. */
  constructor(element, run, model, view) {
    Object.assign(this, { element, run, model, view });
    this.refresh = paced(() => this.show(), 300);
  }

  async show() {
    const { node, group, state, search, cursor, subtask } = this.view();
    const asked = ++this.#asked;
    const subject = node ? `node ${node}` : this.model.groups[group] && `group ${group}`;
    this.element.hidden = !subject;
    let fresh = h("div");
    try {
      if (node) fresh = await loadNode(this.run, { node, state, search, cursor, subtask });
      else if (subject) fresh = this.#group(this.model.groups[group]);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (subject === this.#shown && !error.status) return; // The page shows that it is cut off.
      fresh = h("div", {}, h("header", {}, title(node), h("p", { class: "error" }, error.message)));
    }
    if (asked !== this.#asked) return;
    if (subject !== this.#shown) this.element.replaceChildren(h("div"));
    this.#shown = subject;
    update(this.element.firstChild, fresh);
    this.#followLog(node, subtask);
  }

  #followLog(node, subtask) {
    const element = this.element.querySelector("#log");
    if (element !== this.#log?.element || subtask !== this.#log?.subtask) {
      this.#log?.close();
      this.#log = element && new Log(element, this.run, node, subtask);
      if (subtask) element?.scrollIntoView({ block: "nearest" });
    }
    this.#log?.read();
  }

  #group(group) {
    const { model } = this;
    const rank = (at) => STATES.indexOf(model.cards[at].state);
    const members = group.members.toSorted((a, b) => rank(a) - rank(b)).slice(0, MEMBERS_SHOWN);
    const left = group.members.length - members.length;
    const member = (at) => {
      const { name } = model.nodes[at];
      const link = h("a", { class: "clip", href: url(["runs", this.run], { node: name }), "data-view": JSON.stringify({ node: name }) }, name);
      return h("li", { id: `member-${at}` }, link, badge(model.cards[at].state));
    };
    return h(
      "div",
      {},
      h("header", {}, title(group.label),
        h("p", { class: "muted small" }, model.sum(group).gist),
        h("div", { class: "row" }, h("button", { class: "button small", "data-folds": group.id }, icon("layers"), group.folded ? "Unfold" : "Fold"))),
      h("section", {}, h("h3", {}, "Its nodes, the most pressing first"), h("ul", { class: "items" }, ...members.map(member)),
        left > 0 && h("p", { class: "muted small" }, `And ${left.toLocaleString("en")} more. Search for one by its name.`)),
    );
  }
}
