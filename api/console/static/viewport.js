// Pans and zooms a canvas inside an element: by drag, wheel, pinch and keys.

const MAX_SCALE = 2.5;
const MAX_FITTED = 1.2;
/** Below this scale the small print on a card can't be read. */
const LEGIBLE = 0.6;
/** Below this scale not even a card's name can be read. */
const NAMED = 0.45;
const CLOSE = 0.75;
const MARGIN = 28;
/** Room for what floats over the top and the bottom. */
const BARS = 56;
const DRAG_PIXELS = 4;
const STEP = 1.3;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export const direction = (event) => ARROWS[event.key];

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  /** Until someone moves the view, this places it anew for each size of the element. */
  #settle = null;
  #pointers = new Map();
  #travelled = 0;

  constructor(element) {
    this.element = element;
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.#key(event));
    element.addEventListener("pointerdown", (event) => this.#down(event));
    element.addEventListener("pointermove", (event) => this.#move(event));
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
    new ResizeObserver(() => this.#settle?.()).observe(element);
  }

  /** Show all of a canvas or, if that would be too small to read, the part around a point. */
  show(canvas, width, height, point) {
    Object.assign(this, { canvas, width, height });
    this.element.replaceChildren(canvas);
    this.#start(point);
  }

  #start(point) {
    if (this.#fitting >= NAMED) this.fit();
    else {
      const offset = (at, size, room, margin) => {
        const spare = room - size * CLOSE;
        return spare >= 2 * margin ? spare / 2 : Math.min(margin, Math.max(spare - margin, room / 2 - at * CLOSE));
      };
      const { clientWidth, clientHeight } = this.element;
      this.#place(offset(point.x, this.width, clientWidth, MARGIN), offset(point.y, this.height, clientHeight, BARS), CLOSE);
    }
    this.#settle = () => this.#start(point);
  }

  get #fitting() {
    const { clientWidth, clientHeight } = this.element;
    const room = [(clientWidth - 2 * MARGIN) / this.width, (clientHeight - 2 * BARS) / this.height];
    return Math.max(0.001, Math.min(MAX_FITTED, ...room));
  }

  fit() {
    if (!this.canvas) return;
    this.#centre(this.width / 2, this.height / 2, this.#fitting);
    this.#settle = () => this.fit();
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const scale = Math.min(MAX_SCALE, Math.max(this.#fitting / 2, this.scale * factor));
    const ratio = scale / this.scale;
    this.#place(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  step(how) {
    if (how === "fit") this.fit();
    else this.zoom(how === "in" ? STEP : 1 / STEP);
  }

  /** Bring a part of the canvas into view, large enough to read, unless it is so already. */
  reveal(left, top, width, height) {
    this.#settle?.(); // The panel may have opened since the last frame.
    const [x, y] = [this.x + left * this.scale, this.y + top * this.scale];
    const inside =
      x >= 0 && x + width * this.scale <= this.element.clientWidth &&
      y >= 0 && y + height * this.scale <= this.element.clientHeight;
    const legible = this.scale >= LEGIBLE;
    if (!inside || !legible) this.#centre(left + width / 2, top + height / 2, legible ? this.scale : 0.85);
  }

  #centre(x, y, scale) {
    const { clientWidth, clientHeight } = this.element;
    this.#place(clientWidth / 2 - x * scale, clientHeight / 2 - y * scale, scale);
  }

  #place(x, y, scale = this.scale) {
    if (!this.canvas) return;
    Object.assign(this, { x, y, scale });
    this.#settle = null;
    this.canvas.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    this.canvas.classList.toggle("distant", scale < LEGIBLE);
    this.canvas.classList.toggle("far", scale < 0.25);
  }

  #zoomAt(factor, clientX, clientY) {
    const { left, top } = this.element.getBoundingClientRect();
    this.zoom(factor, clientX - left, clientY - top);
  }

  #wheel(event) {
    event.preventDefault();
    // A trackpad's pinch arrives as a wheel with Ctrl, in small steps.
    const pixels = event.deltaY * (event.deltaMode ? 20 : 1);
    const rate = event.ctrlKey && Math.abs(pixels) < 50 ? 0.01 : 0.002;
    this.#zoomAt(Math.exp(-pixels * rate), event.clientX, event.clientY);
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const how = { "+": "in", "=": "in", "-": "out", 0: "fit" }[event.key];
    const arrow = event.target === this.element && direction(event);
    if (how) this.step(how);
    else if (arrow) this.#place(this.x - 80 * arrow[0], this.y - 80 * arrow[1]);
    else return;
    event.preventDefault();
  }

  #down(event) {
    if (event.button) return;
    this.#pointers.set(event.pointerId, [event.clientX, event.clientY]);
    this.#travelled = 0;
  }

  #move(event) {
    const from = this.#pointers.get(event.pointerId);
    if (!from) return;
    const to = [event.clientX, event.clientY];
    this.#travelled += Math.hypot(to[0] - from[0], to[1] - from[1]);
    this.#pointers.set(event.pointerId, to);
    if (this.#travelled < DRAG_PIXELS) return;
    // Once it is captured, the end of a drag is no click on a card.
    this.element.setPointerCapture(event.pointerId);
    const other = [...this.#pointers.values()].find((point) => point !== to);
    if (!other) return this.#place(this.x + to[0] - from[0], this.y + to[1] - from[1]);
    const gap = (point) => Math.max(1, Math.hypot(point[0] - other[0], point[1] - other[1]));
    this.#place(this.x + (to[0] - from[0]) / 2, this.y + (to[1] - from[1]) / 2);
    this.#zoomAt(gap(to) / gap(from), (to[0] + other[0]) / 2, (to[1] + other[1]) / 2);
  }
}
