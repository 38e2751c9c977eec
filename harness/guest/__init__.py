"""A throwaway virtual machine, with a real kernel, systemd, cgroup v2 and a kubelet. See docs/architecture.md."""
