"""What activating a virtual or conda environment does. Their own scripts are too involved to follow."""

import posixpath
import shlex

from gpuvet.collect.files.shell.state import Arguments, State, Value
from gpuvet.collect.files.shell.syntax import CannotFollow
from gpuvet.collect.files.tree import Tree

CONDAS = ("conda", "mamba", "micromamba")
_CONDA_ROOT = "MAMBA_ROOT_PREFIX"  # micromamba's name for it, which we set for conda too


def sourced(path: str, arguments: Arguments, state: State, tree: Tree) -> State | None:
    """Return the state after one of those scripts, or None if `path` is another."""
    if path.endswith("/etc/profile.d/conda.sh") and tree.real(path):
        return state.assign({_CONDA_ROOT: path.removesuffix("/etc/profile.d/conda.sh")})
    if (prefix := path.removesuffix("/bin/activate")) == path:
        return None
    if tree.real(f"{prefix}/pyvenv.cfg"):
        return _with_prefix(state, "VIRTUAL_ENV", prefix)
    if tree.real(f"{prefix}/conda-meta"):
        return conda_activated(
            arguments[0] if arguments else "base", state.assign({_CONDA_ROOT: prefix}), tree
        )
    return None


def printed_hook(path: str, arguments: Arguments) -> str | None:
    """Return a script with the effect of what `conda shell.bash hook` prints, or None for another command."""
    if arguments in (("shell.bash", "hook"), ("shell.posix", "hook")) and path.endswith("bin/conda"):
        return f"{_CONDA_ROOT}={shlex.quote(posixpath.dirname(posixpath.dirname(path)))}; conda activate"
    return ":" if arguments[:2] == ("shell", "hook") and path.endswith("mamba") else None


def conda_activated(name: Value, state: State, tree: Tree) -> State:
    folders = (state.get("PATH") or "").split(":")
    roots = filter(None, (state.get(_CONDA_ROOT), *(posixpath.dirname(folder) for folder in folders)))
    places = (root if name == "base" else posixpath.join(root, "envs", name or "") for root in roots)
    prefix = name and next((place for place in places if tree.real(f"{place}/conda-meta")), None)
    if not prefix:
        raise CannotFollow("its command activates a conda environment that was not found")
    hooks = (f"{prefix}/conda-meta/state", *tree.glob(f"{prefix}/etc/conda/activate.d/*.sh"))
    # The state file holds what `conda env config vars set` was given, and archives do not keep it.
    if any(tree.real(hook) and b"LD_" in (tree.settings(hook) or b"LD_") for hook in hooks):
        state = state.assign({"LD_LIBRARY_PATH": None}, export=True)
    return _with_prefix(state, "CONDA_PREFIX", prefix)


def _with_prefix(state: State, variable: str, prefix: str) -> State:
    path = state.get("PATH")
    return state.assign({variable: prefix, "PATH": path and f"{prefix}/bin:{path}"}, export=True)
