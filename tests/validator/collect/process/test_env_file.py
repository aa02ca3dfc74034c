import pytest

from gpuvet.collect.process.envfile import BadEnvFile, read_env_file
from gpuvet.collect.process.secrets import Secrets

SAMPLE = '# keys\nexport A=one\nB=\'two # 2\'\n\nC="thr\\"ee\nlines" # why\nD = föur  # 4\nE=\n'
VALUES = {"A": "one", "B": "two # 2", "C": 'thr"ee\nlines', "D": "föur", "E": ""}


@pytest.fixture
def read(tmp_path):
    def values(content):
        (tmp_path / "env").write_bytes(content.encode() if isinstance(content, str) else content)
        return {entry.name: entry.value for entry in read_env_file(tmp_path / "env", {"SET": "$x"})}

    return values


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_editors_file_gives_the_same_values(read, encoding, ending):
    assert read(SAMPLE.replace("\n", ending).encode(encoding)) == VALUES


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A=a=b==", "a=b=="),
        ("A=pass#word", "pass#word"),
        ("A=#fff", "#fff"),
        ("A= # nothing", ""),
        ("A=two words", "two words"),
        ("A=it's", "it's"),
        ('A={"k": "v"}', '{"k": "v"}'),
        (r"A=C:\new\table", r"C:\new\table"),
        (r"A='a\nb'", r"a\nb"),
        (r'A="a\nb\q\$"', "a\nb\\q$"),
        (r"export A='taken as it is: $ # \'", "taken as it is: $ # \\"),
        (r'A="C:\bin\\"  # a comment', "C:\\bin\\"),
        ('A="one \\\nline"', "one line"),
        ("A=\"x\nB='\\'\"", "x\nB='\\'"),
        (r"A='it'\''s'", "it's"),
        ("A=$(touch x) `id` $HOME ${HOME}", "$(touch x) `id` $HOME ${HOME}"),
        ("\texport\tA='x';", "x"),
        ('declare -x A="x"', "x"),
        ("#!/bin/sh\nset -a\nA=1\nA=2\nexport A\nset +a", "2"),
        (r"A='it\'s'", "it's"),
        ("A=host=db user=me", "host=db user=me"),
        ("A=Server=db;UID=me;", "Server=db;UID=me;"),
        ("A=-Xmx1g -Dx=y", "-Xmx1g -Dx=y"),
        ("A=C:\\bin\\\n", "C:\\bin\\"),
        ('export A="1 G=2"', "1 G=2"),
        ('A="${SET}/${UNSET}/${UNSET:-a b}/${SET-c}"', "$x//a b/$x"),
        ("A=\nA=${A-set}${A:-empty}", "empty"),
        ("A=/a\nA=/b:$A:pa$SET", "/b:/a:pa$SET"),
        ("A='${SET}'\"\\${SET}${SET}\"", "${SET}${SET}$x"),
        (b"A=caf\xe9", "caf\udce9"),
    ],
)
def test_values(read, text, value):
    assert read(text) == {"A": value}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A=1\nrm -rf hunter2", "line 2 is not NAME=VALUE"),
        ('A="x\ny"\nB: hunter2', "line 3 is not NAME=VALUE"),
        ('A="hunter2\nB=2', "line 1 .* quotes do not enclose"),
        ('A="x" hunter2', "line 1 .* quotes do not enclose"),
        ("A=\u201chunter2\u201d", "typographic quotes"),
        ('A="x\\\ny"\n\n\n1hunter2=x', "line 5 is not NAME=VALUE"),
        ("A=hunter2".encode("utf-16")[:-1], "not valid UTF-16"),
        ("A=1\nexport F=1 G=hunter2", "line 2 sets more than one"),
        ("F=1 G=hunter2", "line 1 sets more than one"),
        ("export f=1 g=hunter2", "line 1 sets more than one"),
        ("F=hunter2; export G", "line 1 sets more than one"),
        ("export F=hunter2;", "line 1 uses a shell's syntax"),
        (r"export F=hunter2\ b", "line 1 uses a shell's syntax"),
        ("F=one\\\nhunter2", "line 2 is not NAME=VALUE"),
        ("F=${G:?hunter2}", r"line 1 has a \$\{...\} other than"),
        pytest.param("A=" + "x" * 99_999 + "\nB=" + "${A}" * 99_999, "line 2 expands", id="references"),
        ("A=hunter2\0", "NUL"),
        pytest.param("A=" + "hunter2" * 20_000, "128 KiB", id="long value"),
        pytest.param("#" * (2 << 20), "1 MiB", id="large file"),
    ],
)
def test_an_error_names_the_line_and_repeats_none_of_it(read, text, said):
    with pytest.raises(BadEnvFile, match=said) as error:
        read(text)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("value", "text", "hidden"),
    [
        ("hunter2", "xhunter2x", "x[$A]x"),
        ("abc", "abc, abcd", "[$A], abcd"),
        ("1", "A=1, exit 1", "A=[$A], exit 1"),
        ('p"w\nline two', r'"p\"w\nline two" or line two', '"[$A]" or [$A]'),
        ("p@ss word", "p%40ss%20word", "[$A]"),
        ("db://me:hunter2@db/x", "bad password hunter2", "bad password [$A]"),
        ("hunter2", "aHVudGVyMg==", "[$A]g=="),
        ("two words", "token=[removed] words", "token=[$A]"),
        ("abcdefghijklmnop", "cut abcdefg... and ...klmnop", "cut [$A]... and ...[$A]"),
    ],
)
def test_a_value_is_hidden_in_every_form(value, text, hidden):
    assert Secrets([("A", value)]).hide(text) == hidden


def test_only_what_a_shell_would_expand_is_pointed_out(tmp_path):
    (tmp_path / "env").write_text('A=$HOME\nB="$XYZ"\nC=\'$HOME\'\nD="\\$PATH"\nE=x # $HOME\n')
    assert [entry.name for entry in read_env_file(tmp_path / "env") if entry.expects_shell] == ["A", "B"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('declare -x OLDPWD\ndeclare -x A="1"\n', "1"),
        ("declare -x A=1\n", "1"),
        ("A='it'\"'\"'s'\n", "it's"),
        ('A="a""b" ;\n', "ab"),
        ("# one file\n\ufeffA=1\n\x1a", "1"),
        ("\u200bA=1\n", "1"),
        ('A="x\ndeclare -x y"\n', "x\ndeclare -x y"),
    ],
)
def test_files_as_shells_and_editors_write_them(tmp_path, text, value):
    (tmp_path / "env").write_text(text)
    assert [(entry.name, entry.value) for entry in read_env_file(tmp_path / "env")] == [("A", value)]


def test_an_escape_in_one_value_does_not_hide_an_expansion_in_another(tmp_path):
    (tmp_path / "env").write_text('A="\\$HOME"\nB=$HOME\n')
    assert [entry.expects_shell for entry in read_env_file(tmp_path / "env")] == [False, True]


def test_a_stray_token_is_not_taken_for_a_name(tmp_path):
    (tmp_path / "env").write_text("A=1\nsk-abc123\n")
    with pytest.raises(BadEnvFile, match="line 2 is not"):
        read_env_file(tmp_path / "env")
