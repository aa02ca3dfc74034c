"""Small made-up ELF files, fatbins, wheels and images. test_real_nvidia.py has real ones."""

import gzip
import hashlib
import io
import json
import re
import struct
import sys
import tarfile
import zipfile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CPUS = {"x86_64": 62, "aarch64": 183}
LOADER = "/lib64/ld-linux-x86-64.so.2"


def fatbin(*targets, isa="8.4", kernels=True, toolkit="11.0"):
    """One container, with an entry for each of `targets`, such as sm_90a or compute_80.

    `toolkit` built its cubins, and None is a format that gpuvet does not know.
    """
    body = b""
    for target in targets:
        kind, arch, suffix = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target).groups()
        major, minor = map(int, isa.split("."))
        if kind == "sm":
            level = int((toolkit or "0").replace(".", ""))
            major, minor = 1, 99 if toolkit is None else 8 if level >= 130 else 7
            payload = struct.pack("<18xHI", 190, level) + b".shstrtab\0" + (b".text.add" if kernels else b"")
        else:
            payload = ptx_text(isa, arch + suffix, kernels)
        flags = {"": 0, "a": 0x100000, "f": 0x200000}[suffix]
        fields = (2 if kind == "sm" else 1, 64, len(payload), minor, major, int(arch), flags, 0)
        body += struct.pack("<H2xIQ8xHHI8xQ8xQ", *fields) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def ptx_text(isa, arch, kernels=True):
    body = ".visible .entry add(\n)\n{\nret;\n}\n" if kernels else ""
    return f"//\n// Generated\n//\n\n.version {isa}\n.target sm_{arch}\n.address_size 64\n\n{body}".encode()


def elf(
    *containers,
    needed=(),
    soname=None,
    rpath=None,
    runpath=None,
    needs=(),
    defines=(),
    rodata=b"",
    cpu="x86_64",
    exe=False,
    interpreter=None,
    sections=None,
):
    """A shared library or, with `exe`, a program. `needs` pairs a library with a symbol version."""
    strings = bytearray(b"\0")

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    dynamic = [(1, string(name)) for name in needed]
    dynamic += [(tag, string(text)) for tag, text in ((14, soname), (15, rpath), (29, runpath)) if text]
    verneed = b"".join(
        struct.pack("<HHIIIIHHII", 1, 1, string(lib), 16, 32 * (n < len(needs)), 0, 0, 0, string(version), 0)
        for n, (lib, version) in enumerate(needs, 1)
    )
    verdef = b"".join(
        struct.pack("<HHHHIIIII", 1, 0, n, 1, 0, 20, 28 * (n < len(defines)), string(version), 0)
        for n, version in enumerate(defines, 1)
    )
    contents = {".dynstr": bytes(strings), ".need": verneed, ".def": verdef, ".rodata": rodata}
    contents |= {".nv_fatbin": b"".join(containers), ".interp": (interpreter or "").encode() + b"\0"}
    contents |= sections or {}
    body, places = bytearray(64 + 3 * 56), {}

    def place(name, content):
        places[name] = len(body), len(content)
        body.extend(content)

    for name, content in contents.items():
        place(name, content)
    tables = ((5, ".dynstr"), (0x6FFFFFFE, ".need"), (0x6FFFFFFC, ".def"))
    dynamic += [(tag, places[name][0]) for tag, name in tables if contents[name]]
    place(".dynamic", b"".join(struct.pack("<QQ", *entry) for entry in [*dynamic, (0, 0)]))
    names = "".join(f"\0{name}" for name in (*places, ".shstrtab")).encode() + b"\0"
    place(".shstrtab", names)
    segments = [(1, 0, len(body)), (2, *places[".dynamic"]), (3 if interpreter else 0, *places[".interp"])]
    table = bytes(64) + b"".join(
        struct.pack("<IIQQQQ24x", names.index(f"\0{name}\0".encode()) + 1, 1, 0, at, at, size)
        for name, (at, size) in places.items()
    )
    header = (2 if exe else 3, CPUS[cpu], 1, 0, 64, len(body), 0, 64, 56, 3, 64, len(places) + 1, len(places))
    body[: 64 + 3 * 56] = struct.pack("<4s3B9xHHIQQQIHHHHHH", b"\x7fELF", 2, 1, 1, *header) + b"".join(
        struct.pack("<IIQQQQQQ", kind, 5, at, at, at, size, size, 1) for kind, at, size in segments
    )
    return bytes(body) + table


def stub_libcuda():
    return elf(soname="libcuda.so.1")


def compat_libcuda(version="575.57.08", cuda="12.9", branches=(535, 550, 560, 565, 570, 575)):
    note = {"CUDA version": cuda, "driver": branches, "device": [1, 2, 7, 8, 9, 10, 11, 12, 13, 14]}
    return elf(
        soname="libcuda.so.1",
        rodata=f"/dev/nvidiactl\0nvidia-application-profiles-{version}-rc\0".encode(),
        sections={".note.cuda.fwd_compatibility": json.dumps(note).encode()} if branches else None,
    )


def base_system(glibc="2.35"):
    """Bytes are a file, and a string is a symbolic link."""
    versions = [f"GLIBC_2.{minor}" for minor in range(2, int(glibc[2:]) + 1)]
    return {
        "lib": "usr/lib",
        "usr/lib/x86_64-linux-gnu/libc.so.6": elf(soname="libc.so.6", defines=versions),
        "usr/lib/x86_64-linux-gnu/ld.so": elf(soname="ld-linux-x86-64.so.2"),
        LOADER[1:]: "/lib/x86_64-linux-gnu/ld.so",
        "etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n",
        "etc/ld.so.conf.d/x86_64-linux-gnu.conf": b"/lib/x86_64-linux-gnu\n/usr/lib/x86_64-linux-gnu\n",
    }


def write(top, files):
    for name, content in files.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        else:
            path.write_bytes(content)
    return top


def distribution(name, files, requires=(), version="1", site=""):
    """The files of a Python package as pip installs it in the folder `site`."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = f"Name: {name}\nVersion: {version}\n" + "".join(f"Requires-Dist: {r}\n" for r in requires)
    record = "".join(f"{path},sha256=x,1\r\n" for path in files)
    files = files | {f"{info}/METADATA": metadata.encode(), f"{info}/RECORD": record.encode()}
    return {f"{site}/{path}".lstrip("/"): content for path, content in files.items()}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def wheel(path, files, requires=(), name="demo", version="1"):
    return zipped(path, distribution(name, files, requires, version))


def static_runtime(level, *, names=b"", apart=0):
    """Arguments for `elf`. `apart` bytes of the program's own lie between the runtime's strings."""
    get_version = b"\xc7\x07" + struct.pack("<I", level) + b"\x31\xc0\xc3"
    rodata = b"/cudart.shm.%x\0" + bytes(apart) + b"libcuda.so.1\0" + names
    return {"rodata": rodata, "sections": {".text": get_version * 2 if level else b"\xc3"}}


def tar(files):
    """As for `write`; and a tuple names the target of a hard link, and None is a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o755
            if isinstance(content, bytes):
                info.size = len(content)
            elif content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.type, info.linkname = tarfile.LNKTYPE, content[0]
            archive.addfile(info, io.BytesIO(content) if isinstance(content, bytes) else None)
    return buffer.getvalue()


PACK = {"gzip": gzip.compress, "zstd": zstd.compress, "plain": bytes}
OCI = "application/vnd.oci.image."


class Layout:
    """The files of an OCI layout."""

    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        self.listed = []

    def blob(self, content, kind):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        self.files[f"blobs/sha256/{digest}"] = content
        return {"mediaType": OCI + kind, "digest": f"sha256:{digest}", "size": len(content)}

    def image(self, *layers, pack="gzip", arch="amd64", os="linux", **process):
        """A layer is a dict of files, or a finished blob."""
        blobs = [layer if isinstance(layer, bytes) else PACK[pack](tar(layer)) for layer in layers]
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI + "manifest.v1+json",
            "config": self.blob({"architecture": arch, "os": os, "config": process}, "config.v1+json"),
            "layers": [self.blob(blob, "layer.v1.tar+gzip") for blob in blobs],
        }
        return self.blob(manifest, "manifest.v1+json") | {"platform": {"architecture": arch, "os": os}}

    def index(self, *images):
        index = {"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": images}
        return self.blob(index, "index.v1+json")

    def tag(self, descriptor, tag="latest"):
        self.listed.append(descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}})
        self.files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": self.listed}).encode()
        return self


def image(top, *layers, **options):
    layout = Layout()
    return write(top, layout.tag(layout.image(*layers, **options)).files)
