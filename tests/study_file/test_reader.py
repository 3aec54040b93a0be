"""Study files as people write them."""

import contextlib
import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import InputError
from tuner.study_file.loading import StudyFile
from tuner.study_file.yaml_text import Document, to_yaml

CLEAN = """\
name: café
algorithm: ppo
env: CartPole-v1
timesteps: 100000
params:
  use_sde: false
  learning_rate: {low: 0.001, high: 0.02, log: true}
  clip_range: {low: 0.001, high: 0.02, log: true}
"""
ANCHORED = CLEAN.replace("rate: {", "rate: &r {").replace(
    "range: {low: 0.001, high: 0.02, log: true}", "range: {<<: *r}"
)
SAME = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "ANSI": CLEAN.encode("cp1252"),
    "capitals": CLEAN.replace("ppo", "PPO").replace("true", "True").encode(),
    "exponent": CLEAN.replace("100000", "1e5").replace("0.001", "1e-3").encode(),
    "underscore": CLEAN.replace("100000", "100_000").encode(),
    "quoted": CLEAN.replace("100000", "'1e5'").replace("0.02", '"0.02"').replace("false", '"false"').encode(),
    "yes": CLEAN.replace("true", "yes").replace("false", "No").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "anchors": ANCHORED.encode(),
    "JSON": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "empty baseline": (CLEAN + "baseline:\n  # params: {n_steps: 8}\n").encode(),
    "empty section": (CLEAN + "search:\n  # runs: 3\n").encode(),
}
BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 8)}]\n" for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)
WRONG = {
    "tab": (CLEAN.replace("  use", "\tuse"), "line 6: .*tab"),
    "duplicate": (CLEAN + "env: Acrobot-v1\n", "line 9: env: duplicate"),
    "comma": (CLEAN + "  ent_coef: 0,02\n", "line 9: params.ent_coef: .*decimal point"),
    "comma in a range": (CLEAN.replace("0.02", "0,02"), "line 7: .*decimal point"),
    "comma in a list": (CLEAN + "  ent_coef: {choices: [0,02]}\n", "line 9: .*decimal point"),
    "commas of two kinds": (CLEAN + "  vf_coef: {choices: [0,25, 1,5]}\n", "line 9: .*only some commas"),
    "a point for thousands": (CLEAN + "  n_steps: 2.000\n", "line 9: params.n_steps: 2.000 is ambiguous"),
    "points for millions": (CLEAN + "  env_kwargs: {n: 1.500.000}\n", "line 9: .*1.500.000 is ambiguous"),
    "tuples": (CLEAN + "  env_kwargs: {n: [(64, 64), (32, 16)]}\n", "line 9: .*YAML has no tuples"),
    "a tuple": (CLEAN + "  env_kwargs:\n    shape: (64, 64)\n", "line 10: .*YAML has no tuples"),
    "no spaces": (CLEAN + "  env_kwargs: {n: {low:1, high:2}}\n", "line 9: .*a space after each colon"),
    "no spaces in a block": (CLEAN + "  ent_coef:\n    low:0\n    high:1\n", "line 9: .*a space after each colon"),
    "low above high": (CLEAN.replace("0.001", "0.5"), r"line 7: params.learning_rate: low \(0.5\) is above high"),
    "log from 0": (CLEAN.replace("0.001", "0"), "line 7: .*needs low above 0"),
    "misspelt": (CLEAN.replace("use_sde", "use_sed"), "line 6: params.use_sed: .*Did you mean 'use_sde'"),
    "misspelt top key": (CLEAN.replace("algorithm", "algoritm"), "line 2: .*Did you mean 'algorithm'"),
    "in an arm": (
        CLEAN + "compare:\n  a:\n    params: {n_delta: 2}\n",
        "line 11: compare.a.params.n_delta: ppo has no",
    ),
    "empty": ("# nothing\n", "line 1: the file is empty"),
    "Python tag": (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 9: .*not allowed"),
    "NaN": (CLEAN + "  ent_coef: .nan\n", "line 9: .*not a finite number"),
    "aliases": (BOMB, "limit of 50,000 values"),
    "circle": ("a: &a [*a]\n", "limit of 20 levels"),
    "merge circle": ("a: &a {<<: *a}\n", "<< takes"),
    "nesting": ("a: " + "[" * 2000, "limit of 20 levels"),
    "size": ("#" * 300_000, "limit of 256 KB"),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_same_study(form):
    Path("clean.yaml").write_text(CLEAN, "utf-8")
    Path("50% odd?.yml").write_bytes(SAME[form])
    assert StudyFile("50% odd?.yml").load() == StudyFile("clean.yaml").load()


@pytest.mark.parametrize("fault", WRONG)
def test_each_fault_is_named_with_its_line_and_leaves_nothing(fault, cli):
    text, message = WRONG[fault]
    Path("s.yaml").write_text(text, "utf-8")
    assert re.search(rf"s\.yaml.*{message}", cli("run", "--study", "s.yaml", status=2).err)
    assert [path.name for path in Path().iterdir()] == ["s.yaml"]


scalars = st.none() | st.booleans() | st.integers(-(10**12), 10**12) | st.floats(allow_nan=False, allow_infinity=False)
words = st.sampled_from(
    ["yes", "1e5", "0,02", "null", "007", "low", "high", "choices", "auto", "id", "params"]
) | st.text("ab é:#-", max_size=6)
values = st.recursive(
    scalars | words, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3), max_leaves=8
)


@given(st.dictionaries(words, values))
@pytest.mark.slow
def test_what_is_written_reads_back_here_and_in_pyyaml(content):
    text = to_yaml(content)
    assert Document(text, "text").content == yaml.safe_load(text) == content


@given(
    st.sampled_from(
        [
            "env",
            "timesteps",
            "search",
            "search.runs",
            "params",
            "params.gamma",
            "params.gamma.low",
            "params.normalize",
            "params.policy_kwargs.net_arch",
            "compare",
            "compare.a",
            "baseline",
            "test.variants",
            "env.wrappers",
            "name",
        ]
    ),
    values,
)
@settings(max_examples=400)
@pytest.mark.slow
def test_any_value_anywhere_loads_or_is_refused(key, value):
    with contextlib.suppress(InputError):
        assert StudyFile(yaml.safe_load(CLEAN), {key: value}).load().arms


@given(st.integers(0, len(CLEAN)), st.text(":{}[]-,&*!|>'\"%@`#\t\n\0 ?a1", max_size=3))
@settings(max_examples=400)
@pytest.mark.slow
def test_any_slip_of_the_keyboard_reads_or_is_refused_with_a_line(place, typed):
    try:
        Document(CLEAN[:place] + typed + CLEAN[place:], "s.yaml")
    except InputError as error:
        assert "s.yaml, line " in str(error)


WESTERN = st.text(
    bytes([*b"abc", 0x80, 0x85, 0x92, 0x93, 0x96, *range(0xA1, 0x100)]).decode("cp1252"), min_size=1, max_size=8
)


@given(WESTERN, st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]), st.booleans())
@settings(max_examples=300)
def test_any_western_text_reads_back_in_any_encoding(text, encoding, marked):
    mark = "\ufeff" if marked and encoding in ("utf-16-le", "utf-16-be") else ""
    Path("s.yaml").write_bytes(f"{mark}name: 'é {text}'\r\n".encode(encoding))
    assert Document.open(Path("s.yaml")).content == {"name": f"é {text}"}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{flip: None, name: 'None'}", {"flip": None, "name": "None"}),
        ("{gamma: 1.000, g: 9.810}", {"gamma": 1.0, "g": 9.81}),
        ("[[64,64], [8, 8], 1.5,2]", [[64, 64], [8, 8], 1.5, 2]),
        ("[1,2,\n 3,4]", [1, 2, 3, 4]),
        ("description: (a, b)", {"description": "(a, b)"}),
        ("name: (old) run", {"name": "(old) run"}),
        ("baseline: null", {"baseline": None}),
        ("params: {baseline: }", {"params": {"baseline": None}}),
    ],
)
def test_what_is_not_ambiguous_is_read_as_it_is_meant(text, value):
    assert Document(text, "text").content == value


@pytest.mark.parametrize("text", ["None", "(1, 2)", "(1", "low:1", "100.000", "1.000.000"])
def test_a_text_that_looks_like_something_else_is_written_so_that_it_stays_text(text):
    assert Document(to_yaml({"name": [text]}), "text").content == {"name": [text]}
