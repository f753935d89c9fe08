"""Several models on one server: their names, their turns, their reloads and their log."""

import json
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import rlcd
from rlcd.cli.main import main
from rlcd.data.log import Decision, Log
from rlcd.errors import InputError
from rlcd.evaluation.remote import Remote
from rlcd.server.journal import Journal
from rlcd.server.loading import Loader, name_models
from rlcd.server.names import pinned_name
from rlcd.server.roster import Roster
from tests import toy
from tests.server.support import OWN, PATIENCE, refusal, running, serving, wait_until

LOG = Path("decisions.db")
LONG = "0" * 3000


@pytest.fixture(scope="module")
def bare(folder):
    return rlcd.load(folder, device="cpu", precision="fp32", cache_bytes=0)


@pytest.fixture
def pair(model, bare):
    with serving({"tickets": model, "plain": bare}, queue_tokens=4000) as server:
        yield server


def test_models_are_named_by_the_user_or_by_their_last_part():
    for each in ("runs/rank=8", "rank=4", "v1"):
        Path(each).mkdir(parents=True)
    Path("live").symlink_to("v1")
    given = ["live/", "runs/rank=8", "rank=4", "spam.v2=runs/rank=8", "acme/triage@main"]
    assert name_models(given) == {
        "live": "live/",
        "rank=8": "runs/rank=8",
        "rank=4": "rank=4",
        "spam.v2": "runs/rank=8",
        "triage": "acme/triage@main",
    }


@pytest.mark.parametrize(
    ("given", "said"),
    [(["a/m", "b/m"], "both be called"), (["a b=m"], "NAME has only"), (["a="], "NAME=MODEL")],
)
def test_names_that_cannot_work_are_refused(given, said):
    with pytest.raises(InputError, match=said):
        name_models(given)


def test_a_request_reaches_the_model_that_it_names(pair, model, bare):
    first, second = pinned_name(model.folder), pinned_name(bare.folder)
    meant = {None: first, "jev-latest": first, "tickets": first, "plain": second, second: second}
    assert {name: pair.post(model=name).json()["model"] for name in meant} == meant
    listed = [each["name"] for each in pair.client.get("/v1/models").json()["models"]]
    assert listed == [first, "tickets", second, "plain", "jev-latest"]
    assert refusal(refused := pair.post(model="tiny")) == (400, "api_usage_error")
    assert f"plain ({second})" in refused.text
    assert Remote(pair.url, None, "tickets").questions().keys() == OWN.keys()
    assert Remote(pair.url, None, "plain").questions() == {}
    with pytest.raises(InputError, match="this server has tickets"):
        Remote(pair.url, None, "ticket").questions()


def test_the_metrics_tell_the_models_apart(pair):
    tokens = pair.post(model="plain").json()["usage"]["input_tokens"]
    pair.post(model="tickets", state=1)
    pair.post(model="private-words")
    assert pair.metric("rlcd_requests_total", model="plain", status="200") == 1
    assert pair.metric("rlcd_requests_total", model="tickets", status="422") == 1
    assert pair.metric("rlcd_input_tokens_total", model="plain") == tokens
    assert pair.metric("rlcd_answers_total", model="plain") == 3
    assert pair.metric("rlcd_answers_total", model="tickets") == 0
    assert "private-words" not in pair.client.get("/metrics").text


def test_a_busy_model_neither_crowds_out_nor_starves_another(pair, model, bare, monkeypatch):
    passes, go = [], threading.Event()
    for name, each in (("tickets", model), ("plain", bare)):

        def run(work, name=name, plain=each.scheduler.backend.run):
            passes.append(name)
            assert go.wait(PATIENCE)
            return plain(work)

        monkeypatch.setattr(each.scheduler.backend, "run", run)
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(pair.post, model="tickets", state=LONG)
        wait_until(lambda: passes)
        assert refusal(pair.post(model="tickets", state=LONG)) == (529, "overloaded_error")
        other = pool.submit(pair.post, model="plain", state=LONG[:1200])
        wait_until(lambda: pair.metric("rlcd_queue_tokens", model="plain"))
        go.set()
    assert busy.result().status_code == other.result().status_code == 200
    assert passes[:5] == ["tickets", "plain", "tickets", "plain", "tickets"]


@pytest.fixture(scope="module")
def adapters(base, tmp_path_factory):
    """Four versions of one adapter, which differ in their names and in what they answer."""
    place = tmp_path_factory.mktemp("adapters")
    rlcd.train(toy.write(place, toy.records(20)), base=base(), out=place / "v0", **toy.QUICK)
    for n in range(1, 4):
        path = shutil.copytree(place / "v0", place / f"v{n}") / "rlcd.json"
        manifest = json.loads(path.read_bytes())
        manifest["questions"]["loud"]["calibration"] = {"offsets": [0, n]}
        path.write_text(json.dumps(manifest))
    return [place / f"v{n}" for n in range(4)]


def test_reloading_one_of_three_under_load_drops_no_request_to_any(adapters):
    def promote(folder):
        Path("live").unlink(missing_ok=True)
        Path("live").symlink_to(folder)

    def keep_asking(name):
        while not done.is_set():
            response = server.post(model=name, state="1 huge red!", questions=toy.QUESTIONS)
            assert response.status_code == 200
            version = response.json()["model"].split("@")[0]
            assert response.json()["answers"]["loud"]["noul"] == expected[version]
            heard[name].append(version)

    alone = {each.name: rlcd.load(each, device="cpu").decide("1 huge red!") for each in adapters}
    expected = {k: pytest.approx(v["loud"]["noul"], abs=1e-4) for k, v in alone.items()}
    promote(adapters[1])
    sources = name_models([f"a={adapters[0]}", "b=live", f"c={adapters[2]}"])
    load, done = Loader(sources, "cpu", "fp32", 3000), threading.Event()
    heard = {name: [] for name in sources}
    with running(roster := Roster(sources, load)) as server, ThreadPoolExecutor(6) as pool:
        old = weakref.ref(roster.served["b"].model)
        clients = [pool.submit(keep_asking, name) for name in [*sources] * 2]
        try:
            wait_until(lambda: all(heard.values()))
            assert refusal(server.client.post("/v1/reload")) == (400, "api_usage_error")
            promote("absent")
            assert refusal(server.client.post("/v1/reload?model=b")) == (409, "conflict_error")
            promote(adapters[3])
            assert server.client.post("/v1/reload?model=b").json()["model"].startswith("v3@")
            wait_until(lambda: "v3" in heard["b"] or any(each.done() for each in clients))
        finally:
            done.set()
        assert [each.result() for each in clients] == [None] * 6
        assert len(load._bases) == 1 and old() is None
        assert sum(each.model.scheduler.cache.capacity for each in roster.served.values()) == 3000
    assert [set(each) for each in heard.values()] == [{"v0"}, {"v1", "v3"}, {"v2"}]


def test_an_adapter_with_its_base_to_itself_is_not_slowed_by_sharing(adapters, folder):
    sources = name_models([str(adapters[0]), str(folder)])
    with closing(Roster(sources, load := Loader(sources, "cpu", "fp32", 0))):
        assert not load._bases


def test_the_log_keeps_each_models_decisions_apart(pair, capsys):
    def printed(*words, status=0):
        capsys.readouterr()
        assert main(["log", words[0], str(LOG), *words[1:]]) == status
        return capsys.readouterr()

    def records(*words):
        return [json.loads(line) for line in printed(*words).out.splitlines()]

    with closing(Journal(Log(LOG, create=True))) as journal:
        pair.app.state.journal = journal
        answered = [pair.post(model=name) for name in ("tickets", "plain", "plain")]
        told = {"request_id": answered[0].headers["x-request-id"]}
        pair.client.post("/v1/feedback", json=told | {"feedback": {"deadline": {"label": True}}})
    assert "--name NAME" in printed("export", status=2).err
    assert "--name NAME" in printed("audit", "--rows", "1", status=2).err
    every = records("export", "--name", "tickets", "--name", "plain")
    assert [each["served_as"] for each in every] == ["tickets", "plain", "plain"]
    assert [each["model"] for each in every] == [each.json()["model"] for each in answered]
    assert every[0]["feedback"]["deadline"]["audited"]
    assert records("export", "--name", "plain") == every[1:]
    assert [r["served_as"] for r in records("audit", "--name", "plain", "--rows", "2")] == [
        "plain"
    ] * 2

    text = printed("summary").out
    assert "plain: 2 decisions" in text and "tickets: 1 decisions" in text
    figures = json.loads(printed("summary", "--json", "--name", "tickets").out)
    assert figures["periods"][0]["models"] == {every[0]["model"]: 1}
    assert '--name with one of "plain", "tickets"' in printed("summary", "--json", status=2).err
    assert 'It has "plain", "tickets"' in printed("export", "--name", "x", status=2).err


def test_naming_a_lone_model_keeps_its_earlier_decisions():
    asked, answers = {"loud": toy.QUESTIONS["loud"]}, {"loud": {"type": "noul", "noul": 0.5}}
    with closing(Log(LOG, create=True)) as log:
        log.add([Decision(name, 0, "v@1", 0, "Hi", asked, answers, name) for name in ("", "live")])
        assert len(list(log.records())) == 2
        log.add([Decision("b", 0, "w@1", 0, "Hi", asked, answers, "b")])
        assert len(list(log.records(["", "live"]))) == 2
        with pytest.raises(InputError, match='Add --name ""'):
            list(log.records())


def test_a_reload_among_several_takes_only_a_name(pair):
    assert pair.client.post("/v1/reload", params={"model": "gpt-typo"}).status_code == 400


def test_a_model_is_never_trained_on_anothers_decisions(base, capsys):
    answers = {"loud": {"type": "noul", "noul": 0.5}}
    with closing(Log(LOG, create=True)) as log:
        for n, row in enumerate(toy.records(30)):
            asked, name = {"loud": toy.QUESTIONS["loud"]}, "ab"[n % 3 == 0]
            log.add([Decision(str(n), 0, f"v{n}@1", 0, row["state"], asked, answers, name)])
            log.add_feedback(str(n), {"loud": {"label": row["labels"]["loud"]}})
    with pytest.raises(InputError, match=r"rlcd log export decisions\.db --name NAME"):
        rlcd.train(LOG, base=base(), out="m")
    assert main(["log", "export", str(LOG), "--name", "a"]) == 0
    Path("a.jsonl").write_text(capsys.readouterr().out)
    model = rlcd.train("a.jsonl", base=base(), out="m", holdout=0, **toy.QUICK)
    assert toy.seen(model, toy.records(30)) == 20
