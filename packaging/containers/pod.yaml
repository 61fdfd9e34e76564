# A pod in which Touba's default mechanism works. Each node needs seccomp.json as /var/lib/kubelet/seccomp/touba.json.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  # Kubernetes uncovers /proc only in a pod that has a user namespace.
  hostUsers: false
  containers:
    - name: agent
      image: agent
      securityContext:
        runAsUser: 1000
        procMount: Unmasked
        seccompProfile: { type: Localhost, localhostProfile: touba.json }
        appArmorProfile: { type: Unconfined }
