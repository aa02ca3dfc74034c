"""Python and conda environments: where an interpreter imports from, and which package owns a file."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from gpuvet.collect.files import metadata
from gpuvet.collect.files.tree import Entry, Tree, within
from gpuvet.model.programs import Distribution

_INTERPRETER = re.compile(r"(?:python|pypy)(\d(?:\.\d+)?t?)?")
_IN_A_SITE = re.compile(r"(.*/(?:site|dist)-packages)/")
_UNDER_A_PREFIX = re.compile(r"(?:(?<=/usr)/local)?/lib(?:64)?/(?:python|pypy)[^/]*/(?:site|dist)-packages$")
_CONDAS_OWN = ("envs", "pkgs")  # other environments, and the cache


def is_interpreter(path: str) -> bool:
    return _INTERPRETER.fullmatch(posixpath.basename(path)) is not None


@dataclass(frozen=True)
class Interpreter:
    """What one Python can import. Paths go through no link."""

    name: str
    prefix: str
    sites: tuple[str, ...]  # folders of installed distributions, in the order of sys.path
    packages: tuple[str, ...]  # on sys.path without being installed there, as after `pip install -e`
    conda_folders: tuple[str, ...] = ()

    @property
    def places(self) -> tuple[str, ...]:
        return *self.conda_folders, *self.sites, *self.packages


def interpreter_at(path: str, tree: Tree, environ: Mapping[str, str], cwd: str) -> Interpreter:
    """Work out sys.path as the `site` module does. A venv is known by where its link to Python lies."""
    real = tree.real(path) or path
    venv = _grandparent(path)
    settings = _venv_settings(tree, venv)
    own = _grandparent(real)
    if settings:
        prefixes = [venv]
        if inherits := settings.get("include-system-site-packages", "").lower() == "true":
            prefixes.append(posixpath.dirname(settings.get("home", f"{own}/bin").rstrip("/")))
    else:
        prefixes, inherits = [environ.get("PYTHONHOME", "").partition(":")[0] or own], True
    version = _version(tree, prefixes[0], real, settings)
    listed = [posixpath.join(cwd, entry) for entry in environ.get("PYTHONPATH", "").split(":") if entry]
    folders = [site for prefix in prefixes for site in _sites(prefix, version)]
    if inherits and not environ.get("PYTHONNOUSERSITE"):
        base = environ.get("PYTHONUSERBASE") or f"{environ.get('HOME', '/root')}/.local"
        folders.insert(len(_sites(venv, version)) if settings else 0, _sites(base, version)[0])
    installed = _existing(tree, folders)
    added = _existing(tree, (*listed, *(folder for site in installed for folder in _from_pth(tree, site))))
    sites = _existing(tree, (*filter(lambda f: _is_site(tree, f), added), *installed))
    packages = [package for folder in added if folder not in sites for package in _packages(tree, folder)]
    packages += [package for site in installed for package in _from_finders(tree, site)]
    prefix = tree.real(prefixes[0]) or prefixes[0]
    conda = tree.glob(f"{prefix}/*") if tree.real(f"{prefix}/conda-meta") else []
    conda = [entry for entry in conda if posixpath.basename(entry) not in _CONDAS_OWN]
    conda = [entry for entry in conda if tree.entry(entry) is Entry.FOLDER]
    return Interpreter(path, prefix, sites, _existing(tree, packages), tuple(conda))


def _grandparent(path: str) -> str:
    return posixpath.dirname(posixpath.dirname(path))


def _text(tree: Tree, path: str) -> str:
    return os.fsdecode(tree.settings(path))


def _venv_settings(tree: Tree, venv: str) -> dict[str, str]:
    if not tree.real(file := f"{venv}/pyvenv.cfg"):
        return {}
    lines = (line.partition("=") for line in _text(tree, file).splitlines())
    return {"": ""} | {key.strip().lower(): value.strip() for key, _, value in lines}


def _version(tree: Tree, prefix: str, real: str, settings: Mapping[str, str]) -> str:
    """Return the name of the folder under lib/, such as python3.12."""
    named = _INTERPRETER.fullmatch(posixpath.basename(real))
    wanted = named[1] if named and "." in (named[1] or "") else settings.get("version", "").rpartition(".")[0]
    found = [posixpath.basename(path) for path in tree.glob(f"{prefix}/lib/p*y*[0-9].[0-9]*")]
    return f"python{wanted}" if f"python{wanted}" in found or not found else max(found, key=len)


def _sites(prefix: str, version: str) -> list[str]:
    """Red Hat adds lib64 and local/, and Debian has dist-packages."""
    forms = ("lib/{}/site", "lib64/{}/site", "local/lib64/{}/site", "local/lib/{}/site")
    forms_of_debian = ("local/lib/{}/dist", "lib/python3/dist", "lib/{}/dist")
    return [f"{prefix}/{form.format(version)}-packages" for form in (*forms, *forms_of_debian)]


def _existing(tree: Tree, paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(tree.real, paths))))


def _is_site(tree: Tree, folder: str) -> bool:
    return folder.endswith("-packages") or bool(tree.glob(f"{folder}/*.dist-info"))


def _from_pth(tree: Tree, site: str) -> Iterator[str]:
    for file in tree.glob(f"{site}/*.pth"):
        lines = (line.rstrip() for line in _text(tree, file).splitlines())
        yield from (posixpath.join(site, line) for line in lines if not re.match(r"#|import\s|$", line))


def _from_finders(tree: Tree, site: str) -> Iterator[str]:
    """setuptools maps an editable install's packages to their folders in a module of its own."""
    for file in tree.glob(f"{site}/__editable__*_finder.py"):
        for mapping in re.findall(r"(?m)^MAPPING\b.*", _text(tree, file)):
            yield from re.findall(r": '(/[^']*)'", mapping)


def _packages(tree: Tree, folder: str) -> list[str]:
    """Only what can be imported is read, since a project's folder may hold its data sets too."""
    entries = tree.glob(f"{folder}/*")
    return [entry for entry in entries if entry.endswith(".so") or tree.real(f"{entry}/__init__.py")]


class Owners:
    """Finds each file's distribution. Nothing outside `tops` is read."""

    def __init__(self, tree: Tree, tops: Iterable[str], interpreters: Iterable[Interpreter] = ()) -> None:
        self._tree, self._interpreters = tree, tuple(interpreters)
        self._tops = (*tops, *(each.prefix for each in self._interpreters if each.conda_folders))
        self._indexes: dict[str, dict[str, Distribution]] = {}

    def of(self, path: str) -> Distribution | None:
        folders = [folder for folder in _ancestors(path) if any(within(folder, top) for top in self._tops)]
        site = self._site(path, folders)
        found = next(filter(None, (self._conda(folder).get(path) for folder in folders)), None)
        if site and not found:
            name = path.removeprefix(site).split("/")[1].partition(".")[0]
            found = self._wheels(site).get(path) or Distribution(name, environment=_prefix_of(site))
        importer = next((each for each in self._interpreters if self._imports(each, path, site, found)), None)
        return replace(found, environment=importer.name) if found and importer else found

    def _site(self, path: str, folders: list[str]) -> str | None:
        if (named := _IN_A_SITE.match(path)) and named[1] in folders:
            return named[1]
        for package in (package for each in self._interpreters for package in each.packages):
            if within(path, package):
                return posixpath.dirname(package)
        # The outermost, since a package may hold copies of others.
        return next((folder for folder in folders if self._wheels(folder)), None)

    def _imports(self, python: Interpreter, path: str, site: str | None, found: Distribution | None) -> bool:
        if found is None or not any(within(path, place) for place in python.places):
            return False
        earlier = python.sites[: python.sites.index(site)] if site in python.sites else ()
        return not any(found.name in self._wheels(folder) for folder in earlier)

    def _wheels(self, site: str) -> dict[str, Distribution]:
        """Return the distributions in a folder, by their files' paths and by their names."""
        if (key := f"{site}/*.dist-info") not in self._indexes:
            index = self._indexes[key] = {}
            for folder in self._tree.glob(key):
                text = self._tree.settings(f"{folder}/METADATA")
                found = metadata.of_wheel(posixpath.basename(folder), text, _prefix_of(site))
                self._tree.budget.keep(sum(map(len, (*found.requires, *found.extras_require))))
                index |= {found.name: found} | self._listed(site, f"{folder}/RECORD", found)
        return self._indexes[key]

    def _conda(self, prefix: str) -> dict[str, Distribution]:
        if (key := f"{prefix}/conda-meta/*.json") not in self._indexes:
            index = self._indexes[key] = {}
            for file in self._tree.glob(key):
                index |= self._listed(
                    prefix, file, metadata.of_conda_record(posixpath.basename(file), prefix)
                )
        return self._indexes[key]

    def _listed(self, folder: str, record: str, owner: Distribution) -> dict[str, Distribution]:
        names = metadata.listed_binaries(self._tree.settings(record))
        self._tree.budget.keep(sum(len(name) + 150 for name in names))
        return {posixpath.normpath(posixpath.join(folder, os.fsdecode(name))): owner for name in names}


def _ancestors(path: str) -> list[str]:
    """Outermost first."""
    return [path[: found.start()] or "/" for found in re.finditer("/", path)]


def _prefix_of(site: str) -> str:
    return _UNDER_A_PREFIX.sub("", site)
