// The ranked, filterable list of events. One of them may be open, showing its size against its routine.
Dense.eventList = (root, { run, clock, inView, onFilter, onSelect, onPick }) => {
  const PAGE = 50;
  const ORDERS = {
    rank: (a, b) => a.rank - b.rank,
    size: (a, b) => b.peak_size - a.peak_size,
    length: (a, b) => b.end - b.start - (a.end - a.start),
    start: (a, b) => a.start - b.start,
  };
  const { el } = Dense;
  const [form, list, more, found] = ["form", "ol", "#more", "#found"].map((query) => root.querySelector(query));
  const items = new Map();
  let [matching, room, open] = [[], PAGE, null];

  function passes(event) {
    const words = form.words.value.trim().toLowerCase();
    if (!form[event.kind].checked || event.peak_size < Number(form.least.value)) return false;
    if (form.inView.checked && !inView(event)) return false;
    if (!words || event.id.startsWith(words)) return true;
    event.days ??= ` ${clock.fullDay(event.start)} ${clock.fullDay(event.end)}`.toLowerCase();
    return event.days.includes(` ${words}`);
  }

  function itemOf(event) {
    if (!items.has(event)) {
      const card = Dense.eventCard(event, clock);
      card.setAttribute("aria-expanded", "false");
      card.addEventListener("click", () => onSelect(event.id));
      items.set(event, el("li", {}, card));
    }
    return items.get(event);
  }

  // An open event that lies beyond the page, or outside the filter, is put first.
  function render() {
    const shown = matching.slice(0, room);
    if (open && !shown.includes(open.event)) shown.unshift(open.event);
    const focused = document.activeElement;
    list.replaceChildren(...shown.map(itemOf));
    if (list.contains(focused)) focused.focus({ preventScroll: true });
    more.hidden = matching.length <= room;
    const total = run.events.length;
    found.textContent = matching.length < total ? `${Dense.number(matching.length)} of ${Dense.count(total, "event")}` : "";
  }

  function filter() {
    matching = run.events.filter(passes).sort(ORDERS[form.order.value]);
    room = PAGE;
    render();
    onFilter(matching);
  }

  function close() {
    open?.chart.destroy();
    open?.detail.remove();
    if (open) itemOf(open.event).firstChild.setAttribute("aria-expanded", "false");
    open = null;
  }

  function select(event) {
    close();
    const link = (id) => (run.byId.has(id) ? el("button", { class: "link", onclick: () => onSelect(id) }, id) : id);
    const plot = el("div", { role: "img", "aria-label": `Size over time. ${event.description}` });
    const detail = el("div", { class: "detail" }, plot, Dense.eventFacts(event, clock, link));
    const item = itemOf(event);
    item.firstChild.setAttribute("aria-expanded", "true");
    item.append(detail);
    open = { event, detail };
    render();
    const { times, sizes, expected } = run.series(event);
    const series = [{ label: "Devices", colour: event.kind, filled: true }];
    if (expected.some((size) => size !== null)) series.push({ label: "Usual", colour: "quiet", dashed: true });
    open.chart = Dense.timeChart(plot, { clock, series, onPick });
    open.chart.setData(...[times, sizes, expected].slice(0, series.length + 1));
    return item;
  }

  for (const kind of Dense.KINDS) {
    const count = run.events.filter((event) => event.kind === kind).length;
    const box = el("input", { type: "checkbox", name: kind, checked: "" });
    const chip = el("label", { class: `chip ${kind}` }, box, `${Dense.number(count)} ${kind}`);
    chip.hidden = !count && kind !== "unusual";
    form.querySelector("#kinds").append(chip);
  }
  form.hidden = !run.events.length;
  form.addEventListener("submit", (submit) => submit.preventDefault());
  form.addEventListener("input", () => (close(), filter()));
  more.addEventListener("click", () => {
    room += PAGE;
    render();
    itemOf(matching[room - PAGE]).firstChild.focus();
  });
  list.addEventListener("keydown", (press) => {
    const item = press.target.closest("li");
    const next = { ArrowDown: item.nextSibling, ArrowUp: item.previousSibling }[press.key];
    if (next) press.preventDefault();
    next?.firstChild.focus();
  });

  return {
    filter,
    select,
    viewChanged: () => form.inView.checked && filter(),
    selected: () => open?.event,
    mark: (time) => open?.chart.mark(time),
  };
};
