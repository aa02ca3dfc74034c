"""How the lab reads hosts other than the one that the tests run on."""

import os
from pathlib import Path

import pytest

from gpuvet_lab import cgroups, debian, host
from gpuvet_lab.process import LabError

HYBRID_MOUNTS = """\
25 1 0:22 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755
26 25 0:23 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
27 25 0:24 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
28 25 0:25 / /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
29 25 0:26 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd
30 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate
31 1 0:25 / /srv/chroot/pids rw - cgroup cgroup rw,pids
"""
HYBRID_GROUPS = "4:pids:/jobs\n3:memory:/docker/abc/job\n2:cpu,cpuacct:/\n1:name=systemd:/user\n0::/user\n"


def test_a_hybrid_host_gets_a_cgroup_below_the_callers_in_each_hierarchy():
    found = cgroups.parse_hierarchies(HYBRID_MOUNTS, HYBRID_GROUPS)

    assert [each.options for each in found] == ["cpu,cpuacct", "memory", "pids", "name=systemd", "rw"]
    assert [str(parent.relative_to("/sys/fs/cgroup")) for parent in cgroups.parents(found)] == [
        "cpu,cpuacct",
        "memory/job",
        "pids/jobs",
        "systemd/user",
        "unified/user",
    ]


def test_a_missing_v1_controller_is_named():
    found = cgroups.parse_hierarchies(HYBRID_MOUNTS, HYBRID_GROUPS.replace("4:pids:/jobs\n", ""))

    with pytest.raises(LabError, match="mounted for pids"):
        cgroups.parents(found)


def unified(mount, root, user_slice):
    own = mount / "user.slice/login.scope"
    own.mkdir(parents=True)
    for group, controllers in ((mount, root), (own.parent, user_slice), (own, "")):
        (group / "cgroup.subtree_control").write_text(controllers)
    return [cgroups.Hierarchy("cgroup2", "rw", mount, own)]


@pytest.mark.parametrize(("user_slice", "parent"), [("cpu memory pids", "user.slice"), ("memory pids", ".")])
def test_v2_uses_the_nearest_cgroup_that_delegates_enough(tmp_path, user_slice, parent):
    assert cgroups.parents(unified(tmp_path, "cpu io memory pids", user_slice)) == [tmp_path / parent]


def test_v2_with_too_little_delegated_says_what_to_run(tmp_path):
    with pytest.raises(LabError, match="systemd-run"):
        cgroups.parents(unified(tmp_path, "memory pids", "memory pids"))


def test_the_mirror_is_the_one_that_serves_the_hosts_own_release():
    targets = (
        "bookworm stable http://vendor.invalid/\n"
        "bookworm-security main http://security.invalid/\n"
        "bookworm main http://mirror.invalid/debian/\n"
    )

    assert debian.pick_mirror(targets, "bookworm") == "http://mirror.invalid/debian/"
    with pytest.raises(LabError, match="no source for Debian trixie"):
        debian.pick_mirror(targets, "trixie")


def test_a_user_who_is_not_root_is_told_so(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    assert host.why_unavailable() == "kubelets need root"


def test_a_checkout_that_nodes_could_not_see_is_named(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(host, "is_debian", lambda: True)
    monkeypatch.setattr(host.shutil, "which", lambda program, path: program)
    monkeypatch.setattr(host, "REPO", Path("/var/lib/jenkins/gpuvet"))

    assert "would hide /var/lib/jenkins/gpuvet" in host.why_unavailable()
