"""Prints docs/reference/profiles.md from the profiles' own descriptions."""

from gpuvet_lab.sim import load_profile, profile_names

INTRODUCTION = """\
# Simulator profiles

<!-- Made by `make docs` from lab/gpuvet_lab/profiles/. -->

Each name links to the [fields](profile-fields.md) that the profile sets.

| Name | Node |
|---|---|"""

if __name__ == "__main__":
    print(INTRODUCTION)
    for name in profile_names():
        print(f"| [`{name}`](../../lab/gpuvet_lab/profiles/{name}.yaml) | {load_profile(name).description} |")
