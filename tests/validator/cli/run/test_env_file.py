import json
import sys
import tarfile

from machines import machine_in


def test_the_command_gets_the_values_and_nothing_is_run(run):
    run.file("a.env", "\ufeffexport A='from a'\r\nB=$(touch ran)\r\nC=a\r\n")
    run.file("b.env", "C=b")
    done = run(
        "--env-file=a.env", "--env-file=b.env", "--", "printenv", "A", "B", "C", env={"A": "inherited"}
    )

    assert done.stdout == b"from a\n$(touch ran)\nb\n"
    assert b"The value of B is used as it stands" in done.stderr
    assert not (run.folder / "ran").exists()


def test_a_bad_file_is_bad_usage(run):
    run.file("bad", "A=1\nhunter2 x")
    done = run("--env-file=bad", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"'bad' line 2 is not NAME=VALUE" in done.stderr


def test_an_absent_file_gets_a_report(run):
    (run.folder / "data").mkdir()
    done = run("--env-file=data/.env", "--", "echo", "ran")
    assert (done.returncode, done.stdout, run.report["reason"]) == (2, b"", "MissingPath")
    assert f"The env file data/.env does not exist. {run.folder}/data is empty.".encode() in done.stderr


def test_no_value_reaches_a_report_or_a_bundle(run):
    machine = machine_in(run.folder, gpus={"count": 1})
    path = f"{machine.host_env['LD_LIBRARY_PATH']}:/opt/hunter2/lib"
    run.file(".env", f"WORD=hunter2\nLEVEL=error\nSTATE=Failed\nLD_LIBRARY_PATH={path}\n")
    message = run.file("termination-log", "")
    script = 'echo "$WORD $LD_LIBRARY_PATH"; echo "CUDA error: out of memory $WORD" >&2; exit 4'
    options = ("--env-file=.env", "--bundle=b.tar.gz", "--log-dir=logs")
    done = run(*options, "--", "sh", "-c", script, "hunter2", machine=machine, env={"CUDA_HOME": "/hunter2"})

    with tarfile.open(run.folder / "b.tar.gz") as archive:
        bundled = {m.name: archive.extractfile(m).read().decode() for m in archive}
    kept = next(run.folder.glob("logs/*report.json")).read_text()
    ours = done.stderr.decode().partition("\n\ngpuvet:")[2]
    assert "OutOfMemory" in ours
    for text in (json.dumps(run.report), message.read_text(), kept, ours, *bundled.values()):
        assert "hunter2" not in text
    assert done.stdout.startswith(b"hunter2 "), "the command's own output is unchanged"
    assert run.report["run"]["stdoutTail"] == f"[$WORD] {path.replace('hunter2', '[$WORD]')}\n"
    assert (run.report["verdict"], run.cause["severity"]) == ("Failed", "error")
    assert json.loads(bundled["gpuvet-bundle/report.json"])["run"]["exitCode"] == 4


def test_secrets_in_arguments_and_variables_stay_out_even_when_echoed_bare(run):
    run.file(".env", "MODE=train\nMODEL=resnet50\nDATA=/data/train\nTHING=s3cret-one\n")
    env = {"GH_PAT": "s3cret-two", "MYSQL_PWD": "s3cret-3", "STORE": "Server=db;Password=s3cret-four;"}
    script = 'echo $MODE $MODEL $DATA; echo $THING $GH_PAT $MYSQL_PWD s3cret-four "$2" >&2; kill -ABRT $$'
    files = [run.file(name, "old", 0o644) for name in ("report.json", "termination-log", "b.tar.gz")]
    argv = ("sh", "-c", script, "sh", "--password", "s3cret five", "--mode", "train")
    done = run("--env-file=.env", "--bundle=b.tar.gz", "--log-dir=logs", "--", *argv, env=env)

    with tarfile.open(files[2]) as archive:
        bundled = b"".join(archive.extractfile(member).read() for member in archive)
        assert {member.mode for member in archive} == {0o600}
    for written in (files[0].read_bytes(), files[1].read_bytes(), bundled, done.stderr.partition(b"\n")[2]):
        assert b"Crashed" in written
        assert b"s3cret" not in written
    record = run.report["run"]
    assert record["stdoutTail"] == "train resnet50 /data/train\n"
    assert record["stderrTail"] == "[$THING] [$GH_PAT] [$MYSQL_PWD] [$STORE] [removed]\n"
    assert record["command"][-4:] == ["--password", "[removed]", "--mode", "train"]
    assert {file.stat().st_mode & 0o777 for file in (*files, *run.folder.glob("logs/*"))} == {0o600}


def test_bundle_takes_an_env_file_too(run):
    machine = machine_in(run.folder, "cpu-only")
    run.file(".env", "CUDA_HOME=/opt/hunter2")
    bundle = (
        sys.executable,
        "-m",
        "gpuvet",
        "bundle",
        f"--root={machine.root}",
        "--env-file=.env",
        "b.tar.gz",
    )
    run("--env-file=.env", "--", *bundle)

    with tarfile.open(run.folder / "b.tar.gz") as archive:
        text = b"".join(archive.extractfile(member).read() for member in archive)
    assert b"CUDA_HOME=[$CUDA_HOME]" in text
    assert b"hunter2" not in text


def test_a_colour_code_or_a_url_lets_no_secret_through(run):
    run.file(".env", "WORD=hunter2")
    message = run.file("termination-log", '{"schema":1,"verdict":"Failed"}')
    done = run("--env-file=.env", "--", "sh", "-c", r"printf 'hun\033[1m%s2' ter; exit 1", "s3://me:pw@host")

    assert run.report["run"]["stdoutTail"] == "[$WORD]"
    assert run.report["run"]["command"][-1] == "s3://[removed]@host"
    assert b"replaces" not in done.stderr, "an earlier report is not the command's own message"
    assert "CommandFailed" in message.read_text()
