"""Klamm reads regular expressions as Java does in settings, and as RE2/J does from clients."""

import json
import random
import re
from pathlib import Path

import pytest

from support.cli import klamm
from support.errors import Error
from support.processes import kafka_tool
from support.util import wait_until

pytestmark = pytest.mark.full

SEED = 17
SUBJECTS = ["a", "b", "z", "A", "7", "-", ".", "_", "]", "[", "&", "é", "ab", "a-b", "a.7", "aaa"]
WRITTEN = r"""
    [\w-.]+  [\d-x]  [\s-a]  [a-]  [-a]  [a-c-z]  [+--]  []a]  [^]a]  [a[bz]]  [^a[b]]  [[:alpha:]]
    [a-z&&[^b]]  [a-z&&b-c]  [^a-z&&[^b]]  [\w&&\D]+  [a&]  [z-a]  [a-\d]  [\Qa-\E]  \Qa.\E7  \Qa
    \p{Alpha}  \P{Lower}  [\p{Upper}\d]  \p{L}  \pL  \p{IsLatin}  \p{Punct}  \p{Lu}  \u0061  \x61
    \x{61}  \141  \0141  \.  \_  \é  \e  \h  \y  a{3}  a{1,}  a{,3}  a{1001}  a{  a**  a++  a+?
    a*+a  (?i)a  (?i:A)b  (?iu)É  (?U)a+  (?s).  (?<n>a)b  (?P<n>a)b  (a)\1a  (?<n>a)\k<n>a  (?=a)a
    (?!a).  (?>a)b  (?#c)a  (?|a)  (*UTF)a  ^a$  ^*a  \Aa\z  a\Z  \ba\b  a|b|  ()a  (a  a)  *a  a\
""".split()  # noqa: SIM905
MEMBERS = [r"\w", r"\d", r"\W", "a", "b", "z", "-", "-", ".", r"\.", r"\-", "a-c", "_", r"\p{L}"]
ATOMS = ["a", "b", ".", "-", r"\.", r"\w", r"\d", r"\D", "7", "(a|b)", "(?:a|-)", r"\x2d"]
QUANTIFIERS = ["", "", "", "*", "+", "?", "{2}", "{1,3}", "+?"]

# Java has these, and Klamm refuses them with a message. It never reads one differently.
UNSUPPORTED = {"java": {"(?U)a+", r"\141"}, "re2": set()}


def patterns():
    rng = random.Random(SEED)

    def character_class(depth=0):
        members = rng.choices(MEMBERS, k=rng.randint(1, 4))
        if depth == 0 and rng.random() < 0.3:
            members.append(rng.choice(["", "&&"]) + character_class(1))
        return "[" + rng.choice(["", "", "^"]) + "".join(members) + "]"

    def piece():
        atom = character_class() if rng.random() < 0.6 else rng.choice(ATOMS)
        return atom + rng.choice(QUANTIFIERS)

    return WRITTEN + ["".join(piece() for _ in range(rng.randint(1, 2))) for _ in range(300)]


def assert_agrees(dialect, ours):
    lines = "".join("\t".join([dialect, pattern, *SUBJECTS]) + "\n" for pattern in ours)
    output = kafka_tool("java", Path(__file__).with_name("MatchPatterns.java"), stdin=lines).stdout
    theirs = dict(zip(ours, output.split(), strict=True))
    theirs |= dict.fromkeys(UNSUPPORTED[dialect], "invalid")
    assert sum("1" in verdicts for verdicts in theirs.values()) > len(theirs) / 2
    assert {p: (ours[p], theirs[p]) for p in ours if ours[p] != theirs[p]} == {}


def test_javas_dialect(tmp_path):
    """Principal rules and allowlist.pattern share their translator, and one run of `klamm check`
    gives a verdict on every variable that each allow-list is asked for."""
    provider = "org.apache.kafka.common.config.provider.EnvVarConfigProvider"
    ours, everything = {}, patterns()
    for start in range(0, len(everything), 40):
        batch = everything[start : start + 40]
        lines = ["config.providers=" + ",".join(f"p{i}" for i in range(len(batch)))]
        for i, pattern in enumerate(batch):
            escaped = pattern.replace("\\", "\\\\")
            lines += [f"config.providers.p{i}.class={provider}"]
            lines += [f"config.providers.p{i}.param.allowlist.pattern={escaped}"]
            lines += [
                f"listener.name.l{i}-{j}.ssl.key.password=${{p{i}:{subject}}}"
                for j, subject in enumerate(SUBJECTS)
            ]
        path = tmp_path / "server.properties"
        path.write_text("\n".join([*lines, "listeners=PLAINTEXT://127.0.0.1:0"]))
        report = json.dumps(json.loads(klamm("check", path, "--json", status=None).stdout))
        invalid = set(re.findall(r"providers\.p(\d+)\.param", report))
        refused = set(re.findall(r"name\.l(\d+)-(\d+)\.[^\"]*does not match", report))
        for i, pattern in enumerate(batch):
            verdicts = ("0" if (str(i), str(j)) in refused else "1" for j in range(len(SUBJECTS)))
            ours[pattern] = "invalid" if str(i) in invalid else "".join(verdicts)
    assert_agrees("java", ours)


def test_re2s_dialect(broker):
    """Subscriptions and ListTransactions share their matcher, and a transactional id may hold more
    characters than a topic's name."""
    client = broker.connect()
    for subject in SUBJECTS:
        client.find_coordinator(subject, 1)
        fields = {"transactional_id": subject, "transaction_timeout_ms": 60000}
        wait_until(lambda f=fields: client.call("init_producer_id", 4, f).error_code == Error.NONE)
    ours = {}
    for pattern in patterns():
        reply = client.call(
            "list_transactions", 2, transactional_id_pattern=pattern, duration_filter=-1
        )
        listed = {state.transactional_id for state in reply.transaction_states}
        verdicts = "".join(str(int(subject in listed)) for subject in SUBJECTS)
        ours[pattern] = (
            "invalid" if reply.error_code == Error.INVALID_REGULAR_EXPRESSION else verdicts
        )
    assert_agrees("re2", ours)
