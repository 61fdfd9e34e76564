"""bundle.py PLACE PROFILE UID [OPTION...] -- COMMAND...: writes the config.json of a container like Docker's.

PROFILE is a seccomp profile in Docker's form. The option `unmasked` leaves /proc uncovered, `bwrap` leaves bubblewrap
in the container, and `without=CALL` takes one system call out of the profile. The container has no network. It has the
host's /usr and /etc, and the directories in the variable SHARED, read-only.
"""

import json
import os
import sys
from pathlib import Path

place, profile, uid, *rest = sys.argv[1:]
options, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
CAPABILITIES = """CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE
    SYS_CHROOT KILL AUDIT_WRITE"""
capabilities = [f"CAP_{name}" for name in CAPABILITIES.split()]


def applies(rule):
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    includes, excludes = rule.get("includes") or {}, rule.get("excludes") or {}
    return (
        set(includes.get("caps", [])) <= set(capabilities)
        and architecture in includes.get("arches", [architecture])
        and architecture not in excludes.get("arches", [])
        and not set(excludes.get("caps", [])) & set(capabilities)
    )


def mount(destination, kind, *flags, source=None):
    return {"destination": destination, "type": kind, "source": source or kind, "options": flags}


seccomp = json.loads(Path(profile).read_text())
rules = [rule for rule in seccomp["syscalls"] if applies(rule)]
for rule in rules:
    rule["names"] = [name for name in rule["names"] if f"without={name}" not in options]
if "without=clone" in options:
    no_namespaces = {"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": 0x7E020000}
    rules.append({"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_namespaces]})

mounts = [
    mount("/proc", "proc", "nosuid", "noexec", "nodev"),
    mount("/dev", "tmpfs", "nosuid", "mode=755", "size=65536k"),
    mount("/dev/pts", "devpts", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
    mount("/dev/shm", "tmpfs", "nosuid", "noexec", "nodev", "mode=1777", "size=65536k"),
    mount("/sys", "sysfs", "nosuid", "noexec", "nodev", "ro"),
]
shared = ["/usr", "/etc", *os.environ["SHARED"].split()]
mounts += [mount(path, "bind", "rbind", "ro", source=path) for path in shared]
if "bwrap" not in options:
    mounts.append(mount("/usr/bin/bwrap", "bind", "bind", "ro", source="/dev/null"))

linux = {
    "namespaces": [{"type": kind} for kind in ["mount", "pid", "network", "ipc", "uts", "cgroup"]],
    "seccomp": {"defaultAction": seccomp["defaultAction"], "syscalls": [rule for rule in rules if rule["names"]]},
}
if "unmasked" not in options:
    linux["maskedPaths"] = [f"/proc/{name}" for name in ["acpi", "kcore", "keys", "timer_list", "scsi"]]
    linux["readonlyPaths"] = [f"/proc/{name}" for name in ["bus", "fs", "irq", "sys", "sysrq-trigger"]]
held = capabilities if uid == "0" else []
process = {
    "args": command,
    "cwd": f"/home/{uid}",
    "env": [f"HOME=/home/{uid}", "PATH=/usr/bin:/bin", "LANG=C.UTF-8"],
    "user": {"uid": int(uid), "gid": int(uid)},
    "capabilities": {"bounding": capabilities, "effective": held, "permitted": held},
}
config = {"ociVersion": "1.0.2", "root": {"path": "root"}, "hostname": "box"}
Path(place, "config.json").write_text(json.dumps({**config, "process": process, "mounts": mounts, "linux": linux}))
