// What every page needs: elements, colours, formats, and columns packed by bundle.py.
const Dense = {};

Dense.KINDS = ["unusual", "unknown", "routine"];

// Build an element. Strings become text, never markup. Attributes that start with "on" are listeners.
Dense.el = (tag, attributes = {}, ...children) => {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
};

// A list of [name, value] pairs as a <dl>. Pairs without a value are left out.
Dense.facts = (pairs) => {
  const rows = pairs.filter(([, value]) => value != null);
  const cells = rows.flatMap(([name, value]) => [Dense.el("dt", {}, name), Dense.el("dd", {}, value)]);
  return Dense.el("dl", { class: "facts" }, ...cells);
};

// A colour of base.css, for drawing on a canvas.
Dense.colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

Dense.onThemeChange = (redraw) => matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

Dense.number = (value) => value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });

Dense.count = (value, noun) => `${Dense.number(value)} ${noun}${value === 1 ? "" : "s"}`;

// Formats for times (milliseconds or ISO text) in one time zone. Seconds are shown only where they are not zero.
Dense.clock = (timeZone) => {
  const format = (options) => {
    const formatter = new Intl.DateTimeFormat("en-GB", { timeZone, ...options });
    return (time) => formatter.format(new Date(time)).replace(",", "");
  };
  const date = { weekday: "short", day: "numeric", month: "short" };
  const [day, fullDay, precise] = [date, { ...date, year: "numeric" }, { timeStyle: "medium" }].map(format);
  const hour = (time) => precise(time).replace(/:00$/, "");
  const moment = (time) => `${day(time)} ${hour(time)}`;
  const span = (start, end) => {
    if (+new Date(start) === +new Date(end)) return moment(start);
    return `${moment(start)} – ${fullDay(start) === fullDay(end) ? hour(end) : moment(end)}`;
  };
  return { timeZone, day, fullDay, hour, moment, span };
};

// The same table, with each packed column turned into a typed array.
Dense.unpack = async (table) => {
  const types = { uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array, float64: Float64Array };
  const column = async ({ type, data }) => {
    const text = atob(data);
    const packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
    const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
    const planes = new Uint8Array(await new Response(stream).arrayBuffer());
    const Type = types[type] ?? BigInt64Array;
    const [width, bytes] = [Type.BYTES_PER_ELEMENT, new Uint8Array(planes.length)];
    for (let plane = 0, from = 0; plane < width; plane++) {
      for (let to = plane; to < bytes.length; to += width, from++) if (planes[from]) bytes[to] = planes[from];
    }
    return new Type(bytes.buffer);
  };
  const entries = Object.entries(table).map(async ([name, value]) => [name, value?.data ? await column(value) : value]);
  return Object.fromEntries(await Promise.all(entries));
};

// Why rows are dropped, in plain words.
Dense.dropReason = (reason) =>
  ({
    malformed: "The row could not be read",
    no_device: "No device id",
    no_time: "No readable time",
    no_position: "No position",
    out_of_range: "A position that is not on Earth",
    zero_position: "At 0,0, which receivers send when they have no fix",
    filtered: "Left out by the filter",
    future: "Dated in the future",
    week_rollover: "Dated 1,024 weeks early by a GPS week rollover",
    expired: "Older than the ttl when it came. The device's clock may be slow",
    not_present: "A heartbeat of a device that was not present",
    upgrading: "A leave that came before every node was upgraded",
    encrypted: "Encrypted by OwnTracks. Clear the app's encryption key",
    not_json: "Forwarded by a Traccar server with no position. Set its forward.type to json",
  })[reason] ?? reason;
