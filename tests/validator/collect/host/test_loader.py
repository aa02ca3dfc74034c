import shutil
import subprocess

import pytest
from machines import machine_in

from gpuvet.collect.host.loader import Loader

NAME = "libcuda.so.1"
LDCONFIG = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")


@pytest.fixture
def folders(tmp_path):
    """The compat folder, then the driver's."""
    return machine_in(tmp_path, "forward-compat").host_env["LD_LIBRARY_PATH"].split(":")[:2]


@pytest.fixture
def etc(tmp_path, folders):
    etc = tmp_path / "etc"
    (etc / "conf.d").mkdir(parents=True)
    (etc / "ld.so.conf").write_text("# a comment\ninclude conf.d/*.conf\ninclude ld.so.conf\n")
    (etc / "conf.d/a-compat.conf").write_text(f"\n  {folders[0]}/  # trailing words\n")
    (etc / "conf.d/b-driver.conf").write_text(folders[1])
    return etc


def build_cache(etc, folders, cache_format="new"):
    # Under -r, ldconfig leaves the host's auxiliary cache alone; the links make the paths the same inside.
    root = etc.parent / "root"
    for folder in folders:
        shutil.copytree(folder, root / folder.lstrip("/"), symlinks=True)
    (root / "conf").write_text("\n".join(folders))
    subprocess.run(
        [LDCONFIG, "-r", root, "-X", "-c", cache_format, "-f", "/conf", "-C", "/cache"], check=True
    )
    shutil.copy(root / "cache", etc / "ld.so.cache")


@pytest.mark.parametrize("cache_format", ["new", "compat"])
def test_glibcs_cache_is_read_in_order_with_the_conf_file_behind_each_entry(etc, folders, cache_format):
    build_cache(etc, folders, cache_format)
    found = Loader({}, etc).candidates(NAME)[:2]
    assert [(c.path, c.version, c.found_through) for c in found] == [
        (f"{folders[0]}/{NAME}", "470.57.02", str(etc / "conf.d/a-compat.conf")),
        (f"{folders[1]}/{NAME}", "450.142.00", str(etc / "conf.d/b-driver.conf")),
    ]


def test_ld_library_path_comes_before_the_cache(etc, folders):
    build_cache(etc, folders)
    found = Loader({"LD_LIBRARY_PATH": f"/nowhere:{folders[1]}/"}, etc).candidates(NAME)
    assert (found[0].version, found[0].found_through) == ("450.142.00", "LD_LIBRARY_PATH")
    assert found[1].version == "470.57.02"


def test_a_cached_folder_that_no_conf_lists_is_put_down_to_the_cache(etc, folders):
    build_cache(etc, folders)
    (etc / "conf.d/a-compat.conf").unlink()
    assert Loader({}, etc).explain(NAME, f"{folders[0]}/{NAME}").found_through == str(etc / "ld.so.cache")


def test_a_file_found_by_none_of_these_is_put_down_to_rpath(etc, folders):
    assert "RPATH" in Loader({}, etc).explain(NAME, f"{folders[0]}/{NAME}").found_through


@pytest.mark.parametrize("cache", [b"", b"junk", b"glibc-ld.so.cache1.1" + b"\xff" * 50])
def test_a_damaged_cache_is_passed_over(etc, folders, cache):
    (etc / "ld.so.cache").write_bytes(cache)
    assert Loader({"LD_LIBRARY_PATH": folders[1]}, etc).candidates(NAME)[0].version == "450.142.00"


def test_a_dangling_link_is_a_candidate(etc, tmp_path):
    (tmp_path / NAME).symlink_to("libcuda.so.550.54.14")
    assert Loader({"LD_LIBRARY_PATH": str(tmp_path)}, etc).candidates(NAME)[0].version == "550.54.14"
