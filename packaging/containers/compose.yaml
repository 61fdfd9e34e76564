# Runs a service in which Touba's default mechanism works. It gets no capability and is not privileged.
services:
  agent:
    build: .
    user: "1000:1000"
    security_opt:
      - seccomp=./seccomp.json
      - systempaths=unconfined
      - apparmor=unconfined
