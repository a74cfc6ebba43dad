// The live map: the report's, with regions in their owners' colours. It frames itself until the viewer moves it.
Dense.LiveMap = class {
  constructor(element, { onSelect }) {
    this.map = new Dense.EventMap(element, { onSelect });
    this.regions = L.layerGroup();
    this.map.leaflet.createPane("regions").style.zIndex = 300;
    this.renderer = L.canvas({ pane: "regions" });
    const onchange = ({ target }) => (target.checked ? this.regions.addTo(this.map.leaflet) : this.regions.remove());
    const toggle = Dense.el("input", { type: "checkbox", autocomplete: "off", checked: "", onchange });
    element.querySelector(".leaflet-top .map-box").append(Dense.el("label", {}, toggle, " Regions"));
    this.regions.addTo(this.map.leaflet);
    for (const name of ["pointerdown", "wheel", "keydown"]) element.addEventListener(name, () => (this.moved = true), true);
    Dense.onThemeChange(() => (this.drawn.regions = null));
    this.reset();
  }

  reset() {
    [this.moved, this.drawn, this.places, this.framed] = [false, {}, [], new Set()];
    this.map.backdrop?.remove();
  }

  static outline({ geometry }) {
    return geometry.coordinates.flat(geometry.type === "Polygon" ? 1 : 2).map(([lon, lat]) => [lat, lon]);
  }

  focus(feature) {
    this.moved = true;
    this.map.focus(Dense.LiveMap.outline(feature));
  }

  // `events` are features with a `rank`.
  async show({ events, samples, selected, backdrop }) {
    if (this.#changed("events", [events, selected])) {
      const { outline } = Dense.LiveMap;
      const sightings = events.map((one) => ({ ...one.properties, size: one.properties.peak_size, outline: outline(one) }));
      this.map.show({ sightings, samples, selected });
      this.map.pin(sightings.filter(({ id, rank }) => rank <= 20 || id === selected), selected);
    }
    const redrawn = backdrop?.cells > 0 && this.#changed("backdrop", backdrop);
    if (redrawn) this.places = await this.map.setBackdrop(backdrop);
    const top = events.slice(0, 20);
    if (!this.moved && (redrawn || top.some(({ id }) => !this.framed.has(id)))) {
      this.framed = new Set(top.map(({ id }) => id));
      this.map.setHome(this.places, top.flatMap(Dense.LiveMap.outline));
    }
  }

  showRegions(regions, nodes) {
    const colour = (owner) => Dense.colour(Dense.figures.ownerColour(nodes, owner));
    const tiles = regions.length > 1 ? regions.map(({ bounds, owner }) => [bounds, colour(owner)]) : [];
    if (!this.#changed("regions", tiles)) return;
    this.regions.clearLayers();
    for (const [[west, south, east, north], color] of tiles) {
      const style = { color, weight: 1, opacity: 0.28, fillOpacity: 0.035, interactive: false, renderer: this.renderer };
      L.rectangle([[south, west], [north, east]], style).addTo(this.regions);
    }
  }

  #changed(name, value) {
    const before = this.drawn[name];
    return before !== (this.drawn[name] = JSON.stringify(value));
  }
};
