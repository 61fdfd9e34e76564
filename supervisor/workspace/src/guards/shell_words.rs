//! Finds the scripts that a hook or a settings file starts by their paths.
//!
//! This reads words, and is no parser of shell, JSON, YAML or TOML. It finds a script that is a command's program or
//! its interpreter's first argument. What a script or a tool goes on to load is not found.

use std::collections::BTreeSet;

/// These run the command that follows them.
const WRAPPERS: [&str; 26] = [
    "!", "if", "then", "elif", "else", "while", "until", "do", "exec", "command", "env", "time", "timeout", "nice",
    "nohup", "xargs", "dotenv", "uv", "poetry", "pdm", "pipenv", "bundle", "npx", "bunx", "pnpm", "run",
];
/// Options of wrappers and interpreters whose value is the next word.
const OPTIONS_WITH_A_VALUE: [&str; 12] = [
    "-o",
    "-eo",
    "-euo",
    "-euxo",
    "-X",
    "-W",
    "--with",
    "--python",
    "--project",
    "--directory",
    "--extra",
    "--env-file",
];
/// Options of interpreters whose value is another script.
const OPTIONS_WITH_A_SCRIPT: [&str; 3] = ["-r", "--require", "--import"];
/// These two bound what a cloned file can cost.
const MAX_SCRIPTS: usize = 4096;
const MAX_DIRECTORY_BYTES: usize = 255;
/// Variables and substitutions that mean the top of the project.
const TOPS: [&str; 6] = [
    "CLAUDE_PROJECT_DIR",
    "CURSOR_PROJECT_DIR",
    "GEMINI_PROJECT_DIR",
    "workspaceFolder",
    "PWD",
    "git rev-parse --show-toplevel",
];
/// Each may have a version after its name.
const INTERPRETERS: [&str; 16] = [
    ".", "source", "sh", "bash", "dash", "zsh", "python", "node", "bun", "deno", "tsx", "ts-node", "ruby", "perl",
    "php", "pwsh",
];
/// Begins a path whose start is not known, such as one after a variable or a `cd`.
pub(super) const SOMEWHERE: &str = "$/";
/// The word between two commands.
const BREAK: &str = ";";
/// The key that holds a command's arguments, and how many keys may lie between the two.
const ARGUMENTS: &str = "args";
const NEAR: usize = 16;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Script {
    pub path: String,
    /// An interpreter reads it, so it need not be executable.
    pub is_interpreted: bool,
}

/// Splits a text at spaces, quotes and brackets, and puts [`BREAK`] between its commands and lines.
pub(super) fn words(text: &str) -> Vec<String> {
    // A backslash continues any line but a comment.
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let text = lines_of_code(&lines.join("\n").replace("\\\n", " ")).join("\n");
    let text = text.replace("\\\"", "\"").replace("\\n", "\n").replace("\\/", "/");
    let mut text = without_variables(&text).replace("[ -", " test -").replace("[ !", " test !");
    for opening in ["$(", "<(", ">("] {
        text = text.replace(opening, ";");
    }
    for before_a_test in ["if ", "while ", "&& ", "|| "] {
        text = text.replace(&format!("{before_a_test}["), &format!("{before_a_test}test "));
    }
    let spaced = text.replace([';', '&', '|', ')', '`', '\n'], " ; ").replace('<', " <").replace('>', " >");
    let words = spaced.split(|c: char| c.is_whitespace() || "\"'[]{}(,".contains(c));
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// Leaves out what a shell would not run, although it may begin with a path: here-documents, the items of an
/// array, the patterns of a `case`, and the text that is echoed.
fn lines_of_code(text: &str) -> Vec<&str> {
    /// A longer here-document or array is read as code, and so is all after this many whose end was not found.
    const MAX_SKIPPED_LINES: usize = 100;
    const MAX_MISSES: usize = 32;
    let (mut code, mut lines, mut misses) = (Vec::new(), text.lines().map(str::trim), 0);
    while let Some(line) = lines.next() {
        if misses < MAX_MISSES
            && let Some(end) = end_of_data(line)
        {
            match lines.clone().take(MAX_SKIPPED_LINES).position(|line| line == end) {
                Some(count) => drop(lines.nth(count)),
                None => misses += 1,
            }
        }
        code.push(after_data(line));
    }
    code
}

/// If a line opens an array, or a here-document that no shell reads, this gives the line that closes it.
fn end_of_data(line: &str) -> Option<&str> {
    if line.ends_with("=(") {
        return Some(")");
    }
    let (_, rest) = line.split_once("<<")?;
    let delimiter = rest.trim_start_matches('-').split_whitespace().next()?.trim_matches(['"', '\'']);
    let runs_a_shell =
        line.split([' ', '\t', '<', '|', '(', ';', '/']).any(|word| ["sh", "bash", "dash", "zsh"].contains(&word));
    if runs_a_shell || delimiter.is_empty() { None } else { Some(delimiter) }
}

/// Gives what follows the pattern of a `case`, the test or the echoed text with which a line begins.
fn after_data(line: &str) -> &str {
    for (opening, closing) in [("echo \"", "\""), ("echo '", "'"), ("[ ", " ]"), ("[[ ", " ]]")] {
        if let Some((data, rest)) = line.strip_prefix(opening).and_then(|rest| rest.split_once(closing))
            && !data.contains(['(', '`', ','])
            && !rest.contains(['(', '`'])
        {
            return rest.find([';', '&', '|']).map_or("", |next_command| &rest[next_command..]);
        }
    }
    match line.split_once(')') {
        Some((pattern, rest)) if !pattern.replace(" | ", "|").contains(['(', ' ', ':']) => rest,
        _ => line,
    }
}

/// Turns `"$ROOT"/x`, `${ROOT}/x` and `$(…)/x` into `$/x`, or into `./x` if the top of the project is meant.
fn without_variables(text: &str) -> String {
    /// A longer one is left as it is, which bounds the search for its end.
    const MAX_VARIABLE_BYTES: usize = 200;
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let near = &after[..after.floor_char_boundary(MAX_VARIABLE_BYTES)];
        let length = match near.chars().next() {
            Some('(') => near.find(')').map(|index| index + 1),
            Some('{') => near.find('}').map(|index| index + 1),
            _ => near.find(|c: char| !c.is_alphanumeric() && c != '_'),
        };
        let path = length.and_then(|length| after[length..].trim_start_matches('"').strip_prefix('/'));
        plain += before;
        let name = after[..length.unwrap_or(0)].trim_matches(['(', ')', '{', '}']);
        let name = name.split_once(":-").map_or(name, |(name, _default)| name);
        plain += match path {
            Some(_) if TOPS.contains(&name) => "./",
            Some(_) => SOMEWHERE,
            None => "$",
        };
        rest = path.unwrap_or(after);
    }
    plain + rest
}

/// Gives the words of a settings file that are the values of these keys, each with its `args`.
pub(super) fn values_of(words: &[String], keys: &[String]) -> Vec<String> {
    let entries = entries_of(words);
    let is_wanted = |index: &usize| keys.iter().any(|key| key == entries[*index].0 || key == "*");
    let mut values = Vec::new();
    for (index, (key, value)) in entries.iter().enumerate() {
        if is_wanted(&index) {
            values.extend([BREAK].iter().chain(value).map(|word| word.to_string()));
        }
        if *key != ARGUMENTS {
            continue;
        }
        // Keys come in any order, so the arguments are tried with the nearest command on either side.
        let before = (index.saturating_sub(NEAR)..index).rev().find(is_wanted);
        let after = (index + 1..entries.len()).take(NEAR).find(is_wanted);
        for command in before.into_iter().chain(after) {
            let words = entries[command].1.iter().chain(value).filter(|word| **word != BREAK);
            values.extend([BREAK].iter().chain(words).map(|word| word.to_string()));
        }
    }
    values
}

/// Gives each key with the words from there to the next key, however they are nested.
fn entries_of(words: &[String]) -> Vec<(&str, Vec<&str>)> {
    let mut entries = vec![("", Vec::new())];
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        let is_key = words.next_if(|next| *next == ":" || *next == "=").is_some();
        match if is_key { Some(word) } else { word.strip_suffix([':', '=']) } {
            Some(key) => entries.push((key, Vec::new())),
            None => entries.last_mut().expect("it begins with one").1.push(word),
        }
    }
    entries
}

/// Gives the words that could be paths.
pub(super) fn paths_in(words: &[String]) -> impl Iterator<Item = &str> {
    words.iter().map(String::as_str).filter(|word| *word != BREAK && !word.starts_with('-'))
}

/// Gives what follows each of these flags, as `--flag=VALUE` or as the next word.
pub(super) fn after_flags<'a>(words: &'a [String], flags: &[String]) -> Vec<&'a str> {
    let mut values = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let (flag, value) = word.split_once('=').unwrap_or((word, ""));
        if flags.iter().any(|known| known == flag) {
            values.extend(if value.is_empty() { words.get(index + 1).map(String::as_str) } else { Some(value) });
        }
    }
    values
}

pub(super) fn scripts(words: &[String]) -> BTreeSet<Script> {
    let (mut scripts, mut directory) = (BTreeSet::new(), None);
    for command in words.split(|word| word == BREAK) {
        let changed = command.windows(2).find(|pair| pair[0] == "cd" || pair[0] == "--directory");
        let changed = changed.map(|pair| pair[1].trim_start_matches(SOMEWHERE));
        directory = changed.filter(|name| name.len() <= MAX_DIRECTORY_BYTES).or(directory);
        for script in scripts_of(command) {
            if scripts.len() >= MAX_SCRIPTS {
                return scripts;
            }
            // The change of directory may have ended by now, so both places count.
            if let Some(directory) = directory {
                scripts.insert(Script { path: format!("{SOMEWHERE}{directory}/{}", script.path), ..script });
            }
            scripts.insert(script);
        }
    }
    scripts
}

fn scripts_of(command: &[String]) -> Vec<Script> {
    let (mut words, mut paths, mut is_interpreted, mut is_uv) = (command.iter(), Vec::new(), false, false);
    while let Some(word) = words.next() {
        let name = word.rsplit('/').next().unwrap_or(word);
        let unversioned =
            if name == "." { name } else { name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') };
        let is_number = word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains(['/', '.']);
        is_uv |= name == "uv";
        if is_interpreted && word == "-m" {
            break;
        } else if is_interpreted && OPTIONS_WITH_A_SCRIPT.contains(&word.as_str()) {
            paths.extend(words.next());
        } else if OPTIONS_WITH_A_VALUE.contains(&word.as_str()) {
            words.next();
        } else if INTERPRETERS.contains(&unversioned) || is_uv && word == "run" {
            // `uv run` takes a script as well as a program.
            is_interpreted = true;
        } else if !WRAPPERS.contains(&name) && !word.starts_with('-') && !word.contains('=') && !is_number {
            paths.push(word);
            break;
        }
    }
    paths.retain(|path| !path.trim_start_matches(SOMEWHERE).contains(['$', '*', '?', '<', '>', '~', '\\', '\0']));
    paths.into_iter().map(|path| Script { path: path.clone(), is_interpreted }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Leaves out the bare names of programs.
    fn paths(words: &[String]) -> String {
        let paths = scripts(words).into_iter().map(|script| script.path).filter(|path| path.contains(['.', '/']));
        paths.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_script_is_a_commands_program_or_what_its_interpreter_reads() {
        for (line, expected) in [
            ("./check.sh src/main.py", "./check.sh"),
            ("# ./old.sh\nA=1 exec /usr/bin/env python3.12 -u t/a.py b.py && pytest \\\n tests/a.py", "t/a.py"),
            ("bash -euo pipefail a.sh>/dev/null; timeout 10s ./b.sh; python3 -X dev c.py", "./b.sh a.sh c.py"),
            ("git diff | xargs -r ./a.sh; node -r ./b.js c.js; diff x <(./d.sh)", "./a.sh ./b.js ./d.sh c.js"),
            ("uv --directory srv run --with x a.py", "$/srv/a.py a.py"),
            ("cd scripts && ./a.sh", "$/scripts/./a.sh $/scripts/cd ./a.sh"),
            (r#"sh -c 'uv run a.py'; . "$(git rev-parse --show-toplevel)"/b.sh"#, "./b.sh a.py"),
            ("${ROOT}/a | $TOOL b; .venv/bin/python c.py; ${CLAUDE_PROJECT_DIR:-.}/d", "$/a ./d c.py"),
        ] {
            assert_eq!(paths(&words(line)), expected, "{line}");
        }
    }

    #[test]
    fn a_path_that_is_only_named_is_no_script() {
        for text in [
            "python -m mypy src/a.py; ./a.sh",
            "if [ -f .git/MERGE_HEAD ] || [[ ! -e a/b ]]; then echo 'see (a/c.py)'; ./a.sh; fi",
            "case $1 in\n docs/a.md | docs/b.md) (./a.sh);;\nesac",
            "cat <<-'EOF'\n\tdocs/a.md is wrong\n\tEOF\n./a.sh",
            "cat <<- EOF\n\tdocs/a.md\n\tEOF\nbash <<EOF\n./a.sh\nEOF\n\nexit",
            "echo \"See\" \\\n docs/a.md\n./a.sh",
            "# old \\\necho \"Result:\" \\\n \"$(./a.sh)\"",
            "cat > x.sh <<EOF\ndocs/b.sh\nEOF\nbash<<EOF\n./a.sh\nEOF",
            "FILES=(\n  src/a.py\n)\n./a.sh $((1 << 2))",
            "[ src/a.c -nt b ] && ./a.sh; if [ src/b.c -nt b ]; then true; fi",
            "echo \"Failed; ./fix.sh mends it\" docs/a.md && ./a.sh",
        ] {
            assert_eq!(paths(&words(text)), "./a.sh", "{text}");
        }
    }

    #[test]
    fn a_long_directory_or_very_many_commands_cost_little() {
        let commands: String = (0..20_000).map(|number| format!("a{number};")).collect();
        let found = scripts(&words(&format!("cd {}\n{commands}", "d".repeat(50_000))));
        assert!(found.iter().map(|script| script.path.len()).sum::<usize>() < 100_000);
    }

    #[test]
    fn only_the_keys_that_hold_commands_are_read_in_json_yaml_and_toml() {
        for (text, expected) in [
            (r#"{"allow":["Bash(node src/a.js)"],"hooks":[{"command":"\"$DIR\"/x.sh","type":"./y"}]}"#, "$/x.sh"),
            ("{\n \"command\": \"node\",\n \"args\": [\n \"server.js\",\n \"src/a.js\"\n ]\n}", "server.js"),
            (r#"{"args":["server.js"],"cwd":"x","command":"node"}"#, "server.js"),
            ("- id: ./a\n  command: |\n    ./b.sh\n    ./c.sh\n  files: ./d", "./b.sh ./c.sh"),
            ("[servers.a]\ncommand = \"bash\"\nargs = [\"a.sh\"]\ncwd = \"./b\"", "a.sh"),
        ] {
            assert_eq!(paths(&values_of(&words(text), &["command".into()])), expected, "{text}");
        }
        let hook = words("ARGS=(hook-impl --config=a.yaml --type=x)\nrun --config=\"b.yaml\" --config c");
        assert_eq!(after_flags(&hook, &["--config".into()]), ["a.yaml", "b.yaml", "c"]);
    }
}
