Dense.baseMap = { url: "https://tile.openstreetmap.org/{z}/{x}/{y}.png", name: "OpenStreetMap" };

// Events and their representatives, over a backdrop. Nothing is fetched until the viewer switches the base map on.
Dense.EventMap = class {
  constructor(element, { onSelect = () => {} } = {}) {
    const calm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.onSelect = onSelect;
    this.leaflet = L.map(element, { preferCanvas: true, maxZoom: 19, zoomAnimation: !calm, fadeAnimation: false });
    this.leaflet.setView([20, 0], 1).attributionControl.setPrefix("Leaflet");
    this.shapes = L.layerGroup().addTo(this.leaflet);
    this.pins = L.layerGroup().addTo(this.leaflet);
    this.scene = {};
    this.homeLon = 0;
    L.control.scale({ imperial: false }).addTo(this.leaflet);
    this.#addControls();
    this.leaflet.on("zoomend", () => this.show(this.scene));
    Dense.onThemeChange(() => this.show(this.scene));
    Dense.onThemeChange(() => this.backdrop?.redraw());
    new ResizeObserver(() => this.leaflet.invalidateSize()).observe(element);
  }

  // Takes Backdrop.packed(). Returns [lat, lon] pairs that show where most fixes are, for `setHome`.
  async setBackdrop(packed) {
    const layer = await Dense.backdropLayer(packed);
    setTimeout(() => { // after the caller has chosen a view, so that it is drawn once
      this.backdrop?.remove();
      this.backdrop = layer.addTo(this.leaflet);
    });
    return layer.typicalPlaces();
  }

  // Choose the overview, and go there: the bulk of `places`, leaving out strays, and all of `musts`.
  setHome(places, musts = []) {
    const all = [...places, ...musts];
    if (!all.length) return;
    this.homeLon = all[all.length >> 1][1];
    const [lats, lons] = [0, 1].map((axis) => places.map((place) => this.#near(place)[axis]).sort((a, b) => a - b));
    const corner = (share) => [lats, lons].map((rising) => rising[Math.round(share * (rising.length - 1))]);
    const bulk = places.length ? [corner(0.03), corner(0.97)] : [];
    this.home = L.latLngBounds([...bulk, ...musts.map((place) => this.#near(place))]);
    this.goHome(false);
  }

  goHome(animate) {
    const clearOfControls = { paddingTopLeft: [20, 80], paddingBottomRight: [20, 55] };
    if (this.home) this.#fit(this.home, { ...clearOfControls, maxZoom: 17, animate });
  }

  // Move close to some [lat, lon] pairs, such as an outline.
  focus(places) {
    this.#fit(L.latLngBounds(places.map((place) => this.#near(place))).pad(1), { maxZoom: 17 });
  }

  contains({ lat, lon }) {
    return this.leaflet.getBounds().contains(this.#near([lat, lon]));
  }

  // Replace what is drawn.
  //   sightings: [{id, kind, size, lat, lon, outline: [[lat, lon], ...]}]
  //   samples:   [{lat, lon, weight, device}], where device is optional
  //   selected:  an event's id
  show(scene) {
    const { sightings = [], samples = [], selected } = (this.scene = scene);
    const colours = Object.fromEntries([...Dense.KINDS, "ink", "paper"].map((name) => [name, Dense.colour(name)]));
    const importance = ({ kind }) => -Dense.KINDS.indexOf(kind);
    this.shapes.clearLayers();
    for (const sighting of [...sightings].sort((a, b) => importance(a) - importance(b) || b.size - a.size)) {
      const { id, kind, size } = sighting;
      const style = { color: colours[kind], weight: id === selected ? 3 : 1.5, fillOpacity: 0.25 };
      this.#shapeOf(sighting, style)
        .bindTooltip(() => Dense.el("span", {}, `${Dense.count(size, "device")}, ${kind}`), { sticky: true })
        .on("click", () => this.onSelect(id))
        .addTo(this.shapes);
    }
    const radius = Math.min(this.leaflet.getZoom() - 12.5, 3.5);
    for (const { lat, lon, weight, device } of radius >= 1.5 || this.#roomy(sightings) ? samples : []) {
      const style = { color: colours.paper, weight: radius > 2 ? 1 : 0, fillColor: colours.ink, fillOpacity: 1 };
      const text = `${device ?? "This representative"} stands for ${Dense.count(weight, "device")}`;
      L.circleMarker(this.#near([lat, lon]), { ...style, radius: Math.max(radius, 1.3) })
        .bindTooltip(() => Dense.el("span", {}, text))
        .addTo(this.shapes);
    }
  }

  // Numbered markers for [{id, rank, kind, lat, lon}], whatever the time.
  pin(events, selected) {
    this.pins.clearLayers();
    for (const { id, rank, kind, lat, lon } of events) {
      const html = Dense.el("span", { class: `pin ${kind}${id === selected ? " selected" : ""}` }, String(rank));
      const icon = L.divIcon({ html, className: "", iconSize: [24, 24], iconAnchor: [12, 32] });
      L.marker(this.#near([lat, lon]), { icon, keyboard: false, zIndexOffset: id === selected ? 1000 : -rank })
        .on("click", () => this.onSelect(id))
        .addTo(this.pins);
    }
  }

  // Take the longitude that is nearest to home, so that nothing tears at the antimeridian.
  #near([lat, lon]) {
    return [lat, lon - 360 * Math.round((lon - this.homeLon) / 360)];
  }

  #fit(bounds, options) {
    this.leaflet.options.zoomSnap = 0.25;
    this.leaflet.fitBounds(bounds, options);
    this.leaflet.options.zoomSnap = 1;
  }

  #pixelsAcross({ outline }) {
    const size = L.bounds(outline.map((place) => this.leaflet.project(this.#near(place)))).getSize();
    return Math.max(size.x, size.y);
  }

  #roomy(sightings) {
    return sightings.some((sighting) => this.#pixelsAcross(sighting) > 40);
  }

  // The outline or, where that would be too small to see, a disc.
  #shapeOf(sighting, style) {
    const radius = Math.min(2.5 + Math.sqrt(sighting.size) / 2, 12);
    if (this.#pixelsAcross(sighting) < 2 * radius) {
      return L.circleMarker(this.#near([sighting.lat, sighting.lon]), { ...style, radius, fillOpacity: 0.45 });
    }
    return L.polygon(sighting.outline.map((place) => this.#near(place)), style);
  }

  #addControls() {
    const { el } = Dense;
    const { url, name } = Dense.baseMap;
    const attribution = `© <a href="https://www.openstreetmap.org/copyright">${name}</a> contributors`;
    const tiles = L.tileLayer(url, { attribution, maxZoom: 19, zIndex: 0, referrerPolicy: "origin" });
    const onchange = ({ target }) => (target.checked ? tiles.addTo(this.leaflet) : tiles.remove());
    const title = `Loads tiles from ${name}, which then learns the area that you look at`;
    const tools = el("div", { class: "map-box" },
      el("button", { type: "button", onclick: () => this.goHome() }, "Overview"),
      el("label", { title }, el("input", { type: "checkbox", autocomplete: "off", onchange }), " Base map (online)"));
    const keys = [...Dense.KINDS, "representative"].map((kind) => el("span", { class: `key ${kind}` }, kind));
    const boxes = { topright: tools, bottomright: el("div", { class: "map-box legend" }, ...keys) };
    for (const [position, box] of Object.entries(boxes)) {
      L.DomEvent.disableClickPropagation(box);
      Object.assign(L.control({ position }), { onAdd: () => box }).addTo(this.leaflet);
    }
  }
};
