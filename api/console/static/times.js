// Times in the viewer's zone: <time datetime [data-relative]>, and data-since, which counts up.

const two = (number) => String(number).padStart(2, "0");
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

/** Seconds since 1970. Date alone would drop the microseconds, and many nodes take less than 1 ms. */
export const instant = (text) =>
  text ? Date.parse(text.replace(/\.\d+/, "")) / 1000 + Number(/\.\d+/.exec(text)?.[0] ?? 0) : null;

export const now = () => Date.now() / 1000;

export function clock(date) {
  return `${two(date.getHours())}:${two(date.getMinutes())}:${two(date.getSeconds())}`;
}

export function stamp(date) {
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ${clock(date)}`;
}

export function duration(seconds) {
  seconds = Math.max(seconds, 0);
  if (seconds < 0.0001) return "<0.1 ms";
  if (seconds < 0.00995) return `${(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return hours ? `${hours}h ${two(minutes)}m` : `${minutes}m ${two(whole % 60)}s`;
}

function fromNow(date) {
  const seconds = date / 1000 - now();
  if (Math.abs(seconds) < 2) return "just now";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size);
  return relative.format(Math.trunc(seconds / size), unit).replace(".", "");
}

function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function localize(root) {
  for (const element of root.querySelectorAll("time[datetime], [data-instant]")) {
    const date = new Date(element.dateTime ?? element.dataset.instant);
    const { dataset } = element;
    if ("relative" in dataset) {
      dataset.zoned ??= element.title;
      element.title = `${stamp(date)} here\n${dataset.zoned}`;
      write(element, fromNow(date));
    } else {
      write(element, stamp(date).slice(...(dataset.slice?.split(" ") ?? [])));
    }
  }
  for (const element of root.querySelectorAll("[data-since]")) {
    write(element, duration(now() - instant(element.dataset.since)));
  }
  for (const input of root.querySelectorAll("input[data-zone]")) {
    input.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
}
