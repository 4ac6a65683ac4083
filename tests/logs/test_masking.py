import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrider.record.masking import mask, mask_arguments

SECRET = "Zq81" * 9


@pytest.mark.parametrize(
    "form",
    [
        "HF_TOKEN={} python train.py",
        "AWS_SECRET_ACCESS_KEY={}",
        "spark.hadoop.fs.s3a.secret.key={}",
        "password: {}",
        "{{'api_key': '{}', 'lr': 1}}",
        '{{"hub_token":"{}"}}',
        '{{\\"token\\": \\"{}\\"}}',
        "train.py --hf-token {} --lr 1",
        "['train.py', '--token', '{}', '--lr']",
        "postgres://me:{}@db/runs",
        "https://{}@example.org/repo.git",
        "Authorization: Bearer {}",
        "Authorization: Basic {}",
        "https://example.org/a?X-Amz-Signature={}&b=1",
        "rejected hf_{}",
        "rejected ghp_{}",
        "rejected sk-proj-{}",
        "rejected eyJhbGciOiJI.eyJzdWIiOiIx.{}",
        "wandb login {}abcd",
    ],
)
def test_secrets_are_hidden(form):
    masked = mask(form.format(SECRET))
    assert "Zq81" not in masked
    assert masked.startswith(form[:4].format())
    assert "***" in masked


def test_only_the_secret_goes():
    assert mask("a password='two words' b token=x@y, c") == "a password='***' b token=***, c"


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=5 pad_token=<pad> eos_token='</s>' unk_token=UNK tokenizer=gpt2",
        "KeyError: 'token'",
        "pass `use_auth_token=True` or token=None",
        "time_per_token: 0.02, time to first token: 1.2",
        "SyntaxError: unexpected token: ')'",
        "failed to get token: connection refused",
        "the token is not valid; --max-tokens 5 --pad-token x",
        "tcp://127.0.0.1:8786 and git@example.org:a/b.git and task-0123456789abcdef01234567",
    ],
)
def test_plain_text_stays(text):
    assert mask(text) == text


def test_arguments():
    given = ["--password", "a b", "--api-key=c d", "--pad-token", "x", "--use-token", "--lr"]
    assert mask_arguments(given) == ["--password", "***", "--api-key=***", *given[3:]]


@given(st.lists(st.sampled_from(["token", "=", ": ", "'", '"', " ", "--", "x1", "://", "@", "\n"])))
def test_masking_twice_changes_nothing(parts):
    assert mask(mask("".join(parts))) == mask("".join(parts))
