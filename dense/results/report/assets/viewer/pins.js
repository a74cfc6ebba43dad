import { memo } from "./cache.js";
import { el } from "./dom.js";
import { isUnderWay } from "./events.js";

export const PINS = 12;
const APART_PX = 28;

/** @typedef {{event: DenseEvent, number: number, place: LatLon, current: boolean}} Pin */

/** Numbered markers for the first lines of the list, whatever the time. Those that overlap become one, with a count. */
export class Pins {
  #layer = L.layerGroup();
  #drawn = memo();
  /** @type {Pin[]} */
  #pins = [];
  /** @type {string | undefined} */
  #openId;

  /**
   * @param {import("leaflet").Map} leaflet
   * @param {(place: LatLon) => LatLon} near
   * @param {(id: string) => void} onOpen
   */
  constructor(leaflet, near, onOpen) {
    this.leaflet = leaflet;
    this.near = near;
    this.onOpen = onOpen;
    this.#layer.addTo(leaflet);
    leaflet.on("zoomend", () => this.#place());
  }

  /** @param {View | null} view */
  draw(view) {
    const { lines = [], open, moment } = view ?? {};
    const isCurrent = (/** @type {DenseEvent} */ event) => isUnderWay(event, moment?.time);
    /** @param {DenseEvent} event @param {number} number */
    const pinOf = (event, number) => {
      const { lat, lon } = moment?.sightings.find(({ id }) => id === event.id) ?? event;
      return { event, number, place: this.near([lat, lon]), current: isCurrent(event) };
    };
    /** @param {DenseEvent[]} events A line's. Its pin keeps the colour of the first. */
    const shownOf = (events) => events.find((each) => each.kind === events[0].kind && isCurrent(each)) ?? events[0];
    const opened = lines.find(({ events }) => events.some(({ id }) => id === open?.id));
    const others = lines.slice(0, PINS).filter((line) => line !== opened);
    this.#openId = open?.id;
    this.#pins = [
      ...(open ? [pinOf(open, opened?.number ?? 0)] : []),
      ...others.map(({ events, number }) => pinOf(shownOf(events), number)),
    ];
    const look = this.#pins.map(({ event, ...rest }) => [event.id, event.kind, rest]);
    this.#drawn([JSON.stringify(look), this.#openId], () => this.#place());
  }

  #place() {
    /** @type {Pin[][]} */
    const stacks = [];
    for (const pin of this.#pins) {
      const stack = stacks.find(([top]) => this.#pixelsBetween(top, pin) < APART_PX);
      if (stack) stack.push(pin);
      else stacks.push([pin]);
    }
    this.#layer.clearLayers();
    for (const stack of stacks) {
      const [{ event, number, place, current }] = stack;
      const isOpen = event.id === this.#openId;
      const look = ["pin", event.kind, isOpen && "selected", !current && "hollow"].filter(Boolean).join(" ");
      const html = el(
        "span",
        { class: look },
        el("b", {}, number ? String(number) : "•"),
        stack.length > 1 && el("small", {}, `+${stack.length - 1}`),
      );
      const icon = L.divIcon({ html, className: "", iconSize: [24, 24], iconAnchor: [12, 32] });
      const title = stack.map((pin) => `${pin.number || "•"} ${pin.event.place}`).join("\n");
      L.marker(place, { icon, title, keyboard: false, zIndexOffset: isOpen ? 1000 : -number })
        .on("click", () => this.#choose(stack))
        .addTo(this.#layer);
    }
  }

  /**
   * @param {Pin} a
   * @param {Pin} b
   */
  #pixelsBetween(a, b, zoom = this.leaflet.getZoom()) {
    return this.leaflet.project(a.place, zoom).distanceTo(this.leaflet.project(b.place, zoom));
  }

  /**
   * Zoom in on pins that can be told apart. Otherwise open the next of them.
   * @param {Pin[]} stack
   */
  #choose(stack) {
    const [top] = stack;
    if (this.leaflet.getZoom() < 18 && stack.some((pin) => this.#pixelsBetween(top, pin, 18) >= APART_PX)) {
      this.leaflet.fitBounds(L.latLngBounds(stack.map(({ place }) => place)), { padding: [60, 60], maxZoom: 18 });
      return;
    }
    const next = top.event.id === this.#openId ? (stack.find(({ number }) => number > top.number) ?? stack[1]) : top;
    this.onOpen((next ?? top).event.id);
  }
}
