"""Unpacks Debian packages into the cache, with apt state of its own, so nothing is installed on the host."""

import platform
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuvet_lab.cache import cached
from gpuvet_lab.process import LabError, run

# Its Go programs also run on Debian 12, whose own containerd and etcd are too old.
SUITE = "trixie"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# Read after the host's configuration: its proxy still applies, while its hooks and pins do not.
APT_CONF = """\
Dir::State "{state}";
Dir::State::status "{state}/status";
Dir::Cache "{state}";
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "{state}/empty";
Dir::Etc::Preferences "{state}/status";
Dir::Etc::PreferencesParts "{state}/empty";
APT::Default-Release "";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Architectures;
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def is_debian() -> bool:
    try:
        return platform.freedesktop_os_release()["ID"] == "debian"
    except OSError:
        return False


def pick_mirror(targets: str, codename: str) -> str:
    """Return the archive that serves the host's own release, given apt's lines of `RELEASE COMPONENT URI`."""
    for line in targets.splitlines():
        match line.split():
            case [release, "main", uri] if release in (codename, "stable", "oldstable"):
                return uri
    raise LabError(f"apt has no source for Debian {codename} main, so the lab cannot fetch containerd")


def _host_mirror() -> str:
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    targets = run("apt-get", "indextargets", "--no-release-info", "--format", fields)
    return pick_mirror(targets, platform.freedesktop_os_release().get("VERSION_CODENAME", ""))


def unpack(packages: Sequence[str], root: Path, *, dependencies: bool) -> None:
    """Put the files of these packages under `root`. No maintainer script runs."""
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        state = Path(scratch)
        for folder in ("lists/partial", "archives/partial", "empty"):
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_host_mirror()} {SUITE} main\n")
        (state / "apt.conf").write_text(APT_CONF.format(state=state))
        apt = ("apt-get", "--quiet", "--yes", "--config-file", str(state / "apt.conf"))
        run(*apt, "update", "--error-on=any")
        fetch = ("install", "--download-only") if dependencies else ("download",)
        run(*apt, *fetch, *packages, cwd=state / "archives")
        for package in sorted((state / "archives").glob("*.deb")):
            run("dpkg-deb", "--extract", package, root)
    for unused in ("doc", "info", "locale", "man"):
        shutil.rmtree(root / "usr/share" / unused, ignore_errors=True)


def unpacked(name: str, packages: Sequence[str]) -> Path:
    """Return a cached folder that holds these packages alone."""
    what = f"Unpacking Debian's {', '.join(packages)}"
    return cached(name, f"{SUITE} {packages}", what, lambda root: unpack(packages, root, dependencies=False))
