// Whether this host can confine, and what the operator has allowed.

import { button, failure } from "./actions.js";
import { get, start } from "./api.js";
import { fill, h } from "./dom.js";
import { watch } from "./live.js";
import { badge, card, facts, names, notice, problem, row, table, time, worded } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */
/** @typedef {{ available: boolean, landlock_abi: number, warnings?: { detail: string, remedy: string }[], checks: { name: string, ok: boolean, detail: string, remedy?: string }[] }} Probe */

/** @param {Schemas["Command"]} command */
function findings({ status, metadata, started_at }) {
  const probe = /** @type {Probe | undefined} */ (metadata.probe);
  if (status === "running") return [notice("", "Attempting each kind of denied action, confined…")];
  if (metadata.error) return [problem(/** @type {Schemas["Problem"]} */ (metadata.error))];
  if (!probe) return [notice("wait", "The probe did not get to its end. Probe again.")];
  const failedFirst = [...probe.checks].sort((a, b) => Number(a.ok) - Number(b.ok));
  const rows = failedFirst.map(({ name, ok, detail, remedy }) =>
    row([
      ok ? badge("good", "Passed") : badge("bad", "Failed"),
      name,
      [h("span.long", detail), remedy && h("p.long", h("strong", "Remedy: "), worded(remedy))],
    ]),
  );
  const verdict = probe.available
    ? "This host can confine handlers."
    : "This host cannot confine handlers, so none will run.";
  return [
    notice(probe.available ? "good" : "bad", h("p", h("strong", verdict), " Probed ", time(started_at), ".")),
    ...(probe.warnings ?? []).map(({ detail, remedy }) =>
      notice("wait", h("p.long", worded(detail)), h("p.long", h("strong", "Remedy: "), worded(remedy))),
    ),
    table(["Result", "Check", "What was seen"], h("tbody", rows)),
  ];
}

/** @param {Schemas["Settings"]} settings */
function settingsCard({ version, data_dir, allowed, author, public_key }) {
  const secrets = Object.entries(allowed.secrets).map(
    ([name, hosts]) => `${name} to ${(hosts.length ? hosts : allowed.hosts).join(", ") || "no host"}`,
  );
  const otherKeys = allowed.hosts.length ? [`any other NAME_API_KEY to ${allowed.hosts.join(", ")}`] : [];
  const unset = (/** @type {string} */ flag) => h("span.quiet", "none; see ", h("code", flag));
  const listed = (/** @type {string[]} */ items, /** @type {string} */ flag) =>
    items.length ? names(items) : unset(flag);
  return card(
    "What Studio was started with",
    facts([
      ["Hosts", listed(allowed.hosts, "--allow-host")],
      ["Secrets", listed([...secrets, ...otherKeys], "--secret")],
      ["Paths beyond a project", listed(allowed.paths, "--allow-path")],
      ["Author", listed(author ? [author] : [], "--author-policy")],
      ["Public key", listed(public_key ? [public_key] : [], "--signing-key")],
      ["Data", h("code", data_dir)],
      ["Version", version],
    ]),
  );
}

/** @type {import("./main.js").Page} */
export async function hostPage(_, left) {
  /** @type {[Schemas["Settings"], Schemas["CommandPage"]]} */
  const [settings, { items }] = await Promise.all([
    get(["settings"]),
    get(["commands"], { command: "probe", limit: 1 }),
  ]);
  const [errors, results] = [h("div"), h("div.stack")];
  const show = (/** @type {Schemas["Command"]} */ command) => {
    fill(results, findings(command));
    again.hidden = command.status === "running";
    return again.hidden;
  };
  const follow = (/** @type {Schemas["Command"]} */ { id }) => watch([["commands", id]], left, show).then(show);
  const probe = () => start({ command: "probe" }).then(follow);
  const again = button("Probe again", errors, probe);
  // One from before this start may be of another kernel.
  const recent = items.find((command) => command.started_at >= settings.started_at);
  (recent ? follow(recent) : probe()).catch((error) => fill(errors, failure(error)));
  return h("div.stack", h("div.row.apart", h("h1", "Host"), again), errors, results, settingsCard(settings));
}
