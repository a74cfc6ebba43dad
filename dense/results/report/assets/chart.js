// Lines over time, as wide as `element`, which must be on the page.
//   clock:  from Dense.clock
//   series: [{label, colour, dashed, filled}], where colour names one in base.css
//   onPick: called with the time that the viewer clicks
// Returns {setData(times, ...columns), mark(time), destroy()}. Times are in milliseconds, and null is a gap.
Dense.timeChart = (element, { clock, series, height = 150, fromZero = true, onPick }) => {
  let marked = null;
  const paint = (name, alpha = "") => () => Dense.colour(name) + alpha;
  const axis = { stroke: paint("quiet"), font: "11px system-ui, sans-serif", ticks: { show: false }, gap: 4 };
  const fewerThan = (count, values) => values.filter(Number.isFinite).length < count;
  const around = (time) => [time - 600_000, time + 600_000];
  const tickLabel = (time) => (clock.hour(time) === "00:00" ? clock.day(time) : clock.hour(time));

  function drawMark(chart) {
    if (marked == null || marked < chart.scales.x.min || marked > chart.scales.x.max) return;
    chart.ctx.fillStyle = Dense.colour("ink");
    chart.ctx.fillRect(chart.valToPos(marked, "x", true), chart.bbox.top, devicePixelRatio, chart.bbox.height);
  }

  const chart = new uPlot({
    width: element.clientWidth,
    height,
    ms: 1,
    padding: [8, 20, 0, 0],
    tzDate: (time) => uPlot.tzDate(new Date(time), clock.timeZone),
    cursor: { y: false, drag: { x: false, setScale: false } },
    scales: {
      x: { range: ({ data: [times] }) => (times.length > 1 ? [times[0], times.at(-1)] : around(times[0] ?? 0)) },
      y: fromZero ? { range: (_, __, most) => [0, (most || 1) * 1.08] } : {},
    },
    axes: [
      { ...axis, size: 22, space: 70, grid: { show: false }, values: (_, times) => times.map(tickLabel) },
      { ...axis, size: 42, space: 26, grid: { stroke: paint("line"), width: 1 } },
    ],
    series: [
      { label: "Time", value: (_, time) => (time == null ? "" : clock.hour(time)) },
      ...series.map(({ label, colour, dashed, filled }) => ({
        label,
        stroke: paint(colour),
        fill: filled ? paint(colour, "26") : undefined,
        dash: dashed ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
        width: 2,
        points: { show: (chart, column) => fewerThan(dashed ? 3 : 30, chart.data[column]), size: 5, fill: paint(colour) },
        value: (_, value) => (value == null ? "" : Dense.number(value)),
      })),
    ],
    hooks: { draw: [drawMark] },
  }, [[], ...series.map(() => [])], element);

  if (onPick) chart.over.addEventListener("click", ({ offsetX }) => onPick(chart.posToVal(offsetX, "x")));
  const resizing = new ResizeObserver(() => element.clientWidth && chart.setSize({ width: element.clientWidth, height }));
  resizing.observe(element);
  return {
    setData: (...columns) => chart.setData(columns),
    mark(time) {
      marked = time;
      chart.redraw(false);
    },
    destroy() {
      resizing.disconnect();
      chart.destroy();
    },
  };
};
