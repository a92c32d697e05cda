"""Simulates sites as Linux network namespaces, connected by 200 Mbit/s links. Needs root."""

import json
import os
import shlex
import subprocess
import time
from typing import Self

NAMESPACE_LIFETIME_SECONDS = 900
LINK_BYTES_PER_SECOND = 25_000_000


class SiteNetwork:
    """A set of sites. Each has one address, and can reach only the sites that it has a link to."""

    def __init__(self, *sites: str) -> None:
        # A namespace exists as long as a process is in it, so each has one that sleeps.
        command = ["unshare", "--net", "sleep", str(NAMESPACE_LIFETIME_SECONDS)]
        self.namespace_processes = {site: subprocess.Popen(command) for site in sites}
        self.addresses = {site: f"192.0.2.{host}" for host, site in enumerate(sites, 1)}
        for site, process in self.namespace_processes.items():
            wait_for_namespace(process.pid)
            self.run_script(site, f"ip link set lo up; ip address add {self.addresses[site]}/32 dev lo")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.namespace_processes.values():
            process.kill()
            process.wait()

    def get_command_prefix(self, site: str) -> str:
        """Returns the prefix that makes a command line run at `site`."""
        return f"nsenter --target {self.namespace_processes[site].pid} --net"

    def run_script(self, site: str, script: str) -> bytes:
        """Runs a shell script at `site`, and returns its stdout."""
        return subprocess.check_output([*shlex.split(self.get_command_prefix(site)), "sh", "-ec", script])

    def add_link(self, first: str, second: str) -> None:
        """Connects two sites with a veth pair that carries `LINK_BYTES_PER_SECOND` in each direction."""
        second_pid = self.namespace_processes[second].pid
        self.run_script(first, f"ip link add to-{second} type veth peer name to-{first} netns {second_pid}")
        rate_limit = f"tbf rate {LINK_BYTES_PER_SECOND}bps burst 256kb latency 50ms"
        for local, remote in ((first, second), (second, first)):
            device = f"to-{remote}"
            self.run_script(local, f"ip link set {device} up")
            self.run_script(
                local, f"ip route add {self.addresses[remote]} dev {device} src {self.addresses[local]}"
            )
            self.run_script(local, f"tc qdisc add dev {device} root {rate_limit}")

    def count_link_bytes(self, site: str) -> int:
        """Returns the bytes sent and received so far on all links of `site`."""
        byte_count = 0
        for device in json.loads(self.run_script(site, "ip -json -statistics link")):
            if device["ifname"] != "lo":
                byte_count += device["stats64"]["rx"]["bytes"] + device["stats64"]["tx"]["bytes"]
        return byte_count


def wait_for_namespace(pid: int) -> None:
    """Waits until process `pid` has left the network namespace of this process."""
    for _ in range(5000):
        if os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"):
            return
        time.sleep(0.001)
    raise RuntimeError(f"unshare (pid {pid}) did not create a network namespace within 5 s")
