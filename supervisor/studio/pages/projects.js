// The list of projects, and the frame around one project's pages.

import { asShown, button, dialog, failure, form } from "./actions.js";
import { get, post, remove } from "./api.js";
import { commandView, commandsView, launch } from "./commands.js";
import { go, h, say, to } from "./dom.js";
import { forgetDrafts, unsavedNotice } from "./editor.js";
import { filesTab } from "./files.js";
import { historyTab, versionsTab } from "./history.js";
import { proposalsTab } from "./proposals.js";
import { loadRights, rightsView } from "./rights.js";
import { runTab, runsTab } from "./runs.js";
import { badge, capitalised, card, empty, field, problem, row, table, time } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/**
 * The tabs that follow Rights.
 * @type {Record<string, (project: string, item: string | undefined, left: AbortSignal) => Promise<HTMLElement>>}
 */
const TABS = {
  files: filesTab,
  runs: (project, id, left) => (id ? runTab(project, id, left) : runsTab(project, left)),
  commands: (project, id, left) => (id ? commandView(id, left) : commandsView({ project }, left)),
  proposals: proposalsTab,
  history: historyTab,
  versions: versionsTab,
};

export async function projectsPage() {
  /** @type {Schemas["Projects"]} */
  const { items } = await get(["projects"]);
  const rows = items.map((project) =>
    row([
      [
        h("a", { href: to("projects", project.slug) }, project.name),
        " ",
        project.problem && badge("bad", "Cannot be opened"),
      ],
      h("code.long", project.path),
      time(project.created_at),
      h("button.bad", { "aria-label": `Remove ${project.slug}`, click: () => confirmRemoval(project) }, "Remove…"),
    ]),
  );
  const [name, path] = [h("input", { required: true, maxlength: 100 }), h("input", { required: true })];
  const add = async (/** @type {Schemas["NewProject"]} */ wanted) =>
    go(to("projects", (await post(["projects"], wanted)).slug));
  const register = () => add({ name: path.value.split("/").findLast(Boolean)?.slice(0, 100) ?? "/", path: path.value });
  return h(
    "div.stack",
    h("h1", "Projects"),
    rows.length
      ? table(["Name", "Directory", "Added", "Action"], h("tbody", rows))
      : empty("There is no project yet", "Create one from the template, or register one that you have."),
    h(
      "div.columns",
      card(
        "New project",
        h("p.quiet", "A small orders review that works as it is, with one step that needs your approval."),
        form("Create", [field("Name", name)], () => add({ name: name.value })),
      ),
      card(
        "Existing project or workspace",
        h(
          "p.quiet",
          "A directory with a touba.project.json, or one in which an agent has worked. It stays where it is, and Studio never deletes it.",
        ),
        form("Register", [field("Full path", path)], register),
      ),
    ),
  );
}

/** @param {Schemas["Project"]} project */
function confirmRemoval({ slug, name, path, made_by_studio, created_at }) {
  const whole = h("input", { type: "checkbox" });
  const fields = [
    h("p", "Studio forgets ", h("strong", name), " and its stored commands."),
    made_by_studio
      ? h("label.row", whole, h("span", "Also delete its directory, runs and history, for good: ", h("code", path)))
      : h("p", "Its directory stays: ", h("code", path)),
    unsavedNotice(slug, "would be lost"),
  ];
  dialog("Remove this project?", "Remove", fields, async () => {
    await asShown(() => remove(["projects", slug], { delete_directory: whole.checked, created_at }));
    forgetDrafts(slug);
    say(`Removed ${name}.`);
    go(to("projects"));
  });
}

/** @type {(project: string, shown: Schemas["Rights"]) => Promise<void>} */
const prepare = (project, { version }) => launch({ command: "prepare", project, version });

/**
 * For a page that does not show the rights which are about to be locked.
 * @param {string} project
 */
async function askToPrepare(project) {
  const rights = await loadRights(project);
  dialog(
    "Prepare the project with these rights?",
    "Prepare",
    [unsavedNotice(project, "is not included"), rightsView(rights)],
    () => prepare(project, rights),
  );
}

/**
 * @param {string} project
 * @param {Schemas["Rights"]} [shown] The rights on the page. Without them, the dialog shows the rights itself.
 */
async function askToRun(project, shown) {
  const rights = shown ?? (await loadRights(project));
  const { profiles, drift, version } = rights;
  const options = profiles.map(({ name, hardened, locked }) =>
    h(
      "option",
      { value: name, selected: hardened },
      `${name}: ${hardened ? "locked, under the hardened profile" : locked ? "locked" : "no lock"}`,
    ),
  );
  const [profile, input] = [h("select", options), h("textarea.code", { rows: 5, spellcheck: "false" }, "{}")];
  const fields = [
    Boolean(drift?.length) &&
      h("p.notice.wait", "The project is not as it was prepared, so the run may be refused. Prepare it first."),
    unsavedNotice(project, "is not included"),
    field("Profile", profile),
    field("Input, as JSON", input),
    !shown && rightsView(rights),
  ];
  dialog("Start a run", "Start", fields, () =>
    launch({ command: "run", project, profile: profile.value, version }, input.value),
  );
}

/** @type {import("./main.js").Page} */
export async function projectPage([slug, chosenTab, ...rest], left) {
  // A file's path may have been typed with its slashes.
  const item = rest.join("/") || undefined;
  /** @type {Schemas["Project"]} */
  const project = await get(["projects", slug]);
  /** @type {Schemas["Rights"] | undefined} */
  let shownRights;
  const rightsTab = async () => {
    const advice = "So it cannot be run. If its touba.project.json was removed, History can undo that.";
    if (!project.has_project_file) return empty("This is a workspace, with no project file", advice);
    shownRights = await loadRights(slug);
    return h("div.stack", unsavedNotice(slug, "is not included"), rightsView(shownRights));
  };
  /** @type {typeof TABS} */
  const allTabs = { rights: rightsTab, ...TABS };
  const tab = chosenTab ?? (project.has_project_file ? "rights" : "history");
  const title = h("div", h("h1", project.name), h("code.quiet", project.path));
  if (project.problem) return h("div.stack", title, problem(project.problem));

  const content = Object.hasOwn(allTabs, tab) ? await allTabs[tab](slug, item, left).catch(failure) : null;
  const [errors, rights] = [h("div"), shownRights];
  const actions = [
    button("Gates", errors, () => launch({ command: "gates", project: slug })),
    rights
      ? button("Prepare", errors, () => prepare(slug, rights))
      : button("Prepare…", errors, () => askToPrepare(slug)),
    button("Run…", errors, () => askToRun(slug, rights), "primary"),
  ];
  const tabs = Object.keys(allTabs).map((name) =>
    h("a", { href: to("projects", slug, name), "aria-current": name === tab && "page" }, capitalised(name)),
  );
  return h(
    "div.stack",
    h("div.row.apart", title, project.has_project_file && h("div.row", actions)),
    errors,
    h("nav.tabs", { "aria-label": "Project" }, tabs),
    content ?? empty("There is no such page", "Choose one above."),
  );
}
