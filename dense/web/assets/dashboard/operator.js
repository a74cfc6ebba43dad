import { asError, button, el, onAction } from "../../../results/report/assets/viewer/dom.js";
import { count, number } from "../../../results/report/assets/viewer/format.js";
import { patch } from "../../../results/report/assets/viewer/patch.js";
import { pathOf } from "./api.js";
import { NodeSource } from "./node_source.js";

const MEMBERS_SHOWN = 200;
const MUTE_FOR = { "1d": "for a day", "7d": "for a week", "30d": "for 30 days", "": "for good" };

/**
 * What has been asked about the open event. `listedAt` is the event's end when its members were last asked for.
 * @typedef {{members?: MembersAnswer | null, listedAt?: number, listing?: boolean, said?: string}} Asked
 */

/** @type {(source: NodeSource, event: DenseEvent) => Promise<MembersAnswer>} */
const fetchMembers = ({ api, name }, { id }) =>
  api.get(pathOf(name, "events", id, "members"), { limit: MEMBERS_SHOWN });

/** What an operator can do with the open event: list its members, and mute its place. */
export class OperatorActions {
  element = el("div", { class: "operator", hidden: true });
  /** Whether the tab's token is an operator's. */
  allowed = false;
  #for = el(
    "select",
    { "aria-label": "For how long", "data-key": "for", "data-own": true },
    ...Object.entries(MUTE_FOR).map(([value, label]) => el("option", { value }, label)),
  );
  /** @type {View | undefined} */
  #view;
  /** @type {Asked} */
  #asked = {};
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    const act = (/** @type {(source: NodeSource, event: DenseEvent) => Promise<Asked>} */ action) => async () => {
      const [asked, { source, open } = {}] = [this.#asked, this.#view];
      if (!(source instanceof NodeSource) || !open) return;
      try {
        Object.assign(asked, { said: null }, await action(source, open));
      } catch (error) {
        asked.said = asError(error).message;
      }
      onChange();
      requestAnimationFrame(() => this.element.scrollIntoView({ block: "nearest" }));
    };
    onAction(this.element, {
      members: act(async (source, event) => ({
        members: this.#asked.members ? null : await fetchMembers(source, event),
        listedAt: event.end,
      })),
      mute: act(async (source, event) => {
        const { id, muted } = event;
        if (muted) await source.api.call("DELETE", pathOf(source.name, "mutes", muted));
        else await source.api.call("POST", pathOf(source.name, "mutes"), { event: id, for: this.#for.value || null });
        await source.reload(event);
        return {
          said: muted
            ? "Sinks are told of this place again."
            : "Sinks are not told of this place. Its events are still recorded.",
        };
      }),
    });
  }

  /** @param {View} view */
  draw(view) {
    if (view.source !== this.#view?.source || view.open?.id !== this.#view.open?.id) this.#asked = {};
    this.#view = view;
    this.element.hidden = !this.allowed;
    const { members, said } = this.#asked;
    const muted = view.open?.muted;
    const actions = [
      button("members", "Members", { "aria-expanded": String(Boolean(members)) }),
      button("mute", muted ? "Unmute" : "Mute this place"),
    ];
    const row = this.element.firstElementChild ?? this.element.appendChild(el("div", { class: "actions" }));
    patch(row, ...actions, this.#for);
    this.#for.hidden = Boolean(muted);
    const rest = this.element.children[1] ?? this.element.appendChild(el("div", { role: "status" }));
    patch(rest, said && el("p", {}, said), ...(members ? memberList(members, view) : []));
    this.#refreshMembers(view);
  }

  /** Ask for an open list again once its event has gone on. After a failure, the list stays until the next period. */
  async #refreshMembers(/** @type {View} */ { source, open }) {
    const asked = this.#asked;
    if (!(source instanceof NodeSource) || !open || !asked.members || asked.listing) return;
    if (asked.listedAt === open.end) return;
    [asked.listedAt, asked.listing] = [open.end, true];
    const members = await fetchMembers(source, open).catch(() => asked.members);
    asked.members &&= members;
    asked.listing = false;
    this.#onChange();
  }
}

/**
 * @param {MembersAnswer} answer
 * @param {View} view
 */
function memberList({ event, total, gaps, members }, { source: { clock } }) {
  /** @param {"th" | "td"} tag @param {...string} texts */
  const cells = (tag, ...texts) => el("tr", {}, ...texts.map((text) => el(tag, {}, text)));
  const rows = members.map(({ id, first, last }) => cells("td", id, clock.span(Date.parse(first), Date.parse(last))));
  const rest =
    total > members.length && ` The first ${number(members.length)} are here. For all: dense event ${event} --members`;
  return [
    el("p", {}, `${count(total, "member")}.`, rest, ...gaps.map((gap) => ` ${gap}`)),
    el(
      "div",
      { class: "members", tabindex: 0 },
      el("table", { class: "figures" }, cells("th", "Device", "In the event"), ...rows),
    ),
  ];
}
