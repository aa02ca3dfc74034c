"""Builds gpuvet so that it needs only glibc: as one file, or unpacked in a folder."""

import argparse
import hashlib
import shutil
import struct
import tempfile
import zlib
from pathlib import Path

from runtime import REPO, compile_into, files_of, runtime

# As in launcher/launcher.h.
_ENTRY, _TRAILER, _MAGIC = struct.Struct("<5I108s"), struct.Struct("<I20s8s"), b"gpuvet\0\1"


def assemble(folder: Path) -> None:
    shutil.copytree(runtime(), folder)
    compile_into(folder / "lib", folder / "bin/python", [REPO / "validator/gpuvet"])
    for path in (folder, *folder.rglob("*")):  # any user may run it, whatever the builder's umask
        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)


def pack(folder: Path) -> bytes:
    launcher = folder / "gpuvet"
    whole, entries = bytearray(launcher.read_bytes()), bytearray()
    for file in files_of(folder):
        if file != launcher:
            data, name = file.read_bytes(), bytes(file.relative_to(folder))
            packed, mode = zlib.compress(data, wbits=-15), file.stat().st_mode & 0o700
            entries += _ENTRY.pack(len(whole), len(packed), len(data), zlib.crc32(data), mode, name)
            whole += packed
    whole += bytes(-len(whole) % 4) + entries
    digest = hashlib.sha256(whole).hexdigest().encode()
    return bytes(whole + _TRAILER.pack(len(entries) // _ENTRY.size, digest[:20], _MAGIC))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, nargs="?", default=REPO / "dist/gpuvet")
    parser.add_argument("--unpacked", action="store_true", help="make the target a folder")
    args = parser.parse_args()
    args.target.parent.mkdir(parents=True, exist_ok=True)
    if args.target.is_dir():
        parser.error(f"{args.target} is a folder that exists already")
    with tempfile.TemporaryDirectory(dir=args.target.parent) as scratch:
        built = folder = Path(scratch, "folder")
        assemble(folder)
        if not args.unpacked:
            built = Path(scratch, "file")
            built.write_bytes(pack(folder))
            built.chmod(0o755)
        built.replace(args.target)
    size = sum(file.stat().st_size for file in files_of(args.target))
    print(f"Wrote {args.target} ({size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
