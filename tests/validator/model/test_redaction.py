import pytest

from gpuvet.model.reasons import Reason
from gpuvet.model.redaction import arguments, command_line, redact
from gpuvet.model.report import Check, finding
from gpuvet.model.text import plain

RANDOM = "q7Zp2LmX9vRt4KwB8nYc3HdF6jGs1TaE"
DIGEST = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
KEY = f"{RANDOM * 2}\n{RANDOM[::-1] * 2}\nq7Zp=="

# Each § is a secret, and must be all that goes.
PLACES = r"""
train --token § --epochs 3
train --password=§ --epochs 3
train --hf-token '§' --api_key "§" -password §
docker run -e HF_TOKEN=§ -e GH_PAT=§ --env=MYSQL_PWD=§ -e KEY=§ -e MODE=train image
sh -c 'export DOCKER_AUTH=§; PGPASSWORD=§ psql && train'
train wandb.api_key=§ +db.password=§ model.lr=0.1
TOKEN_FOR_CI=§ AWS_SECRET_ACCESS_KEY=§ SECRET_KEY_BASE=§ DB_PASS=§
Command '['train', '--token', '§', '--lr', '1']' returned 1
java -Djavax.net.ssl.keyStorePassword=§ -jar app.jar
https://§@example.com/repo.git
https://example.com/a?token=§&hmac=§&revision=main
https://example.com/a?sv=2024&sig=§&key=§&se=1
https://example.com/a?X-Amz-Credential=§&X-Amz-Signature=§&X-Amz-Expires=60
https://example.com/a?x=1&amp;access_token=§&amp;y=2
https://hooks.slack.com/services/§
app:§@tcp(db:3306)/x
Server=db;User Id=sa;Password=§;Encrypt=true
Driver={ODBC};Uid=sa;PWD=§;Database=x
AccountName=a;AccountKey=§;EndpointSuffix=core
host=db password=§ dbname=x
Authorization: Bearer § CUDA error: out of memory
> proxy-authorization: Basic §
curl -H "Authorization: token §" -H 'X-Api-Key: §' -H "PRIVATE-TOKEN: §" example.com
{'Authorization': 'Bearer §', 'Accept': '*/*'}
{"password": "§", "apiKey":"§", "auth": "§", "user": "me"}
{\"client_secret\": \"§\", \"user\": \"me\"}
Namespace(hf_token='§', lr=0.1)
os.environ["HF_TOKEN"] = "§"
  password: §
api_key: § # mine
aws_secret_access_key = §
{"name":"HF_TOKEN","value":"§"}
<password>§</password>
login failed with password § for me
machine example.com login me password §
docker login -u me -p § example.com
sshpass -p § ssh -p 22 host
mysql -u root -p§ db
redis-cli -h db -a § ping
curl -s -u § example.com
http --user me:§ example.com
echo § | docker login --password-stdin example.com
openssl rsa -passin pass:§
DBPASS=§ SLACK_WEBHOOK_URL=§ SESSION_COOKIE=§ VAULT_SECRET_ID=§
{"url": "https:\/\/§@example.com\/a"}
jdbc:oracle:thin:scott/§@db:1521:x
""".strip().splitlines()

HARMLESS = rf"""
MODE=train python train.py --tokenizer gpt2 --max-tokens 512 max_tokens=512 --max_new_tokens=64
--placeholder_token cat-toy --initializer_token toy --key configs/train.yaml
TOKENIZERS_PARALLELISM=false tokenizer: bert-base tokenizer_name=gpt2 token_type_ids=None
eos_token='</s>' pad_token=[PAD] bos_token_id=1 "unk_token": "<unk>" tokens: 123456 12.5 ms/token: 80
GPU-8f6d2c1a-3b4e-5f60-7a8b-9c0d1e2f3a4b CUDA_VISIBLE_DEVICES=GPU-8f6d2c1a-3b4e-5f60-7a8b-9c0d1e2f3a4b
example.com/cuda:12.4@sha256:{DIGEST} docker://ubuntu:22.04@sha256:{DIGEST} ubuntu:jammy@sha256:{DIGEST}
docker://example.com:5000/cuda@sha256:{DIGEST} GIT_COMMIT={DIGEST[:40]} IMAGE_SHA256={DIGEST}
{DIGEST}
PWD=/home/me PATH=/usr/bin --token-file /run/token --key /etc/tls/tls.key --password-stdin example.com
cat: /var/run/secrets/kubernetes.io/serviceaccount/token: No such file or directory
/etc/passwd: permission denied
failed to authorize: failed to fetch anonymous token: unexpected status: 401 Unauthorized
failed to fetch oauth token: Post "https://example.com/token": timeout
secret "hf-token-2024" not found, and couldn't find key token in Secret gpuvet/hf
pull access denied, authorization failed: no basic auth credentials
password authentication failed for user "me"
taint key=nvidia.com/gpu key: nvidia.com/gpu sort_key=len KeyError: 'input_ids' --key-dim 64
Missing key(s) in state_dict, unexpected keys: model.layers.0.self_attn.k_proj.weight
forward pass: 12ms, Result = PASS, pass=2, bypass=on, compat=12.4, passed: 8
model = load(name, token=args.token, use_auth_token=True, api_key=os.environ["KEY"], password=getpass())
usage: train [--token TOKEN] [--api-key API_KEY], and the --token option is required
--token $HF_TOKEN --password "${{PASSWORD}}" --use-auth-token --epochs 3
docker run --user 1000:1000 -p 8080:80 image python -u train.py
ssh://git@example.com/a.git git@example.com:a/b.git https://example.com:8080/@me/a?revision=main
hf_hub_download task-specific-fine-tuning-of-models sk-learn-compatible-estimators-2024
NVIDIA_REQUIRE_CUDA=cuda>=12.4 brand=tesla,driver>=470 nvidia-container-cli: signal: killed
nvidia: module verification failed: signature and/or required key missing - tainting kernel
Www-Authenticate: Bearer realm="https://example.com/token", the Bearer token is missing
""".strip().splitlines()


@pytest.mark.parametrize("secret", ["hunter2", RANDOM])
def test_a_secret_goes_from_every_place_and_nothing_else_does(secret):
    expected = [place.replace("§", "[removed]") for place in PLACES]
    assert [redact(place.replace("§", secret)) for place in PLACES] == expected
    assert list(map(redact, expected)) == expected


def test_harmless_text_is_not_garbled():
    assert list(map(redact, HARMLESS)) == HARMLESS


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        *((f"got {start}{RANDOM}.", start + RANDOM) for start in ("hf_", "ghp_", "glpat-", "sk-", "nvapi-")),
        (f"bad eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM} here", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        (f"id AKIA{'A7' * 8}", f"AKIA{'A7' * 8}"),
        ("postgres://me:p@ss@db/x", "me:p@ss"),
        ("redis://:a/b#c@db:6379/0", ":a/b#c"),
        ("https://me:hunt...", "hunt"),
        ("--password 'two words' -v", "two words"),
        ('{"password": "a\\"b c"}', 'a\\"b c'),
        ("password=a,b;c&d next", "a,b;c&d"),
        ("Using token s3cret-99 with key=x", "s3cret-99"),
        ("password=123456", "123456"),
        ("db:\n  password: correct horse\n  user: me", "correct horse"),
        ("token: |\n  one\n  two\nuser: me", "one\n  two"),
        ("- name: DB_PASSWORD\n  value: swordfish\n", "swordfish"),
        ("Cookie: a=1; session=x2\nHost: h", "a=1; session=x2"),
        ('Authorization: Digest username="me", response="abc"\n', 'username="me", response="abc"'),
        ("get(url, auth=('me', 'pw'))", "'me', 'pw'"),
        (f"wandb login {DIGEST[:40]}", DIGEST[:40]),
        (f"env THING={RANDOM} train", RANDOM),
        (f"Invalid API key: {RANDOM}", RANDOM),
        (f"-----BEGIN RSA PRIVATE KEY-----\n{KEY}\n-----END RSA PRIVATE KEY-----\nnext", KEY),
    ],
)
def test_shapes(text, secret):
    assert redact(text).replace("\n", "") == text.replace(secret, "[removed]").replace("\n", "")


def test_a_key_that_has_lost_its_first_line_goes_too():
    assert "q7Zp" not in redact(f"{KEY}\n-----END PRIVATE KEY-----")


def test_an_argument_goes_whole_but_a_script_does_not():
    argv = ("sh", "-c", "TOKEN=abc train", "--password", "a b", "--secret=c 'd", "--mode", "train")
    expected = (
        "sh",
        "-c",
        "TOKEN=[removed] train",
        "--password",
        "[removed]",
        "--secret=[removed]",
        *argv[-2:],
    )
    assert arguments(redact(command_line(argv))) == expected


def test_neither_a_colour_nor_a_cut_lets_part_of_one_through():
    assert plain("\x1b[33mtoken\x1b[0m=\x1b[32mhunter2\x1b[0m") == "token=[removed]"
    assert not any("hunt" in plain("see https://me:hunter2@example.com/a", limit) for limit in range(4, 40))


def test_every_part_of_a_finding_is_cleaned():
    text = "pip install --index-url https://me:hunter2@example.com"
    found = finding(Check.POD, Reason.IMAGE_PULL_FAILED, text, fix=text, lines=[{"text": text}])
    assert "hunter2" not in repr(found)


@pytest.mark.parametrize(
    "piece",
    [
        "key=",
        "token ",
        "://",
        "://a:",
        "a:b",
        "sk-",
        "curl ",
        "password='\\",
        "cookie:a=",
        "A",
        "A=",
        "\x1b[",
    ],
)
def test_hostile_text_is_read_to_its_end(piece):
    assert redact(piece * (50_000 // len(piece)) + "'\n--token hunter2").endswith("--token [removed]")
