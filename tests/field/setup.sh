#!/usr/bin/env bash
# The functions that an entry's `setup` may call. They run in the project, as the ordinary user.

# Makes a repository whose first commit holds the project's files. The arguments go to `git init`.
new_repository() {
  printf '%s\n' .venv node_modules >.gitignore
  git init --quiet --initial-branch main "$@"
  git add --all
  git commit --quiet --message Start
}

# Gives the user the Maven repository that earlier builds would have downloaded, from Debian's copy.
copy_maven_repository() {
  mkdir ~/.m2
  cp --recursive --dereference /usr/share/maven-repo ~/.m2/repository
}

# Serves a directory on port 8500 until the setup ends.
serve() {
  python3 -m http.server --bind 127.0.0.1 --directory "$1" 8500 >/dev/null 2>&1 &
  for _ in $(seq 200); do
    (: </dev/tcp/127.0.0.1/8500) 2>/dev/null && return
    sleep 0.05
  done
  return 1
}
