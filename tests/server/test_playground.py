"""The playground, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

import rlcd
from rlcd import Choice
from rlcd.data.shape import infer_shape
from rlcd.model.answering import REASONS
from rlcd.server.access import Access
from tests.server.support import BODY, KEY, OWN, PATH, PATIENCE, serving, wait_until

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"
SHELL = "it's $(echo run) `echo run` $HOME \\' \"quoted\" true\n! 😀 a/b"
STATE = "#state textarea"

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        made, faults = context.new_page(), []
        made.on("pageerror", lambda error: faults.append(error))
        yield made
        assert not faults


def visit(page, server):
    page.goto(server.url)
    expect(page.locator(".question")).to_have_count(2)


def paste(page, text):
    if page.is_hidden("#pasted"):
        page.click("#paste")
    page.fill("#pasted", text)
    page.click("#import")


def use(page, questions):
    paste(page, questions if isinstance(questions, str) else json.dumps(questions))
    expect(page.locator("#pasting")).to_be_hidden()


def decide(page):
    """Press Decide, and give the body that was sent once its answers show."""
    with page.expect_request(f"**{PATH}") as sent:
        page.click("#decide")
    expect(page.locator("article").first).to_be_visible()
    return sent.value.post_data_json


def add_question(page, wording, kind):
    page.click("#add")
    page.keyboard.insert_text(wording)
    editor = page.locator(".question").last
    editor.get_by_label("Kind of answer").select_option(kind)
    return editor


def test_it_answers_the_models_own_questions_with_nothing_from_outside(page, server):
    fetched = []
    page.on("request", lambda request: fetched.append(request))
    visit(page, server)
    page.fill(STATE, BODY["state"])
    page.keyboard.press("Control+Enter")
    expect(page.locator("article")).to_have_count(2)
    assert fetched[-1].post_data_json == BODY | {"questions": OWN}
    expected = server.post().json()["answers"]["team"]["probabilities"].values()
    team = page.locator("article").first
    bars = team.locator("progress").evaluate_all("bars => bars.map(bar => bar.value)")
    assert bars == pytest.approx(sorted(expected, reverse=True), abs=1e-4)
    expect(page.locator("#timing")).to_contain_text(" ms")
    assert all(request.url.startswith(server.url) for request in fetched)


def test_each_card_gives_its_question_whether_to_act_and_the_true_reason(page, proven):
    with serving(proven) as server:
        visit(page, server)
        page.fill(STATE, BODY["state"])
        add_question(page, "Is it raining?", "noul")
        decide(page)
        expect(page.locator("article h3")).to_have_text(
            ["Which team?", "Is there a deadline?", "Is it raining?"]
        )
        advice = page.locator(".advice")
        expect(advice.locator("b")).to_have_text(["Safe to act.", "Review first.", "Review first."])
        expect(advice.nth(1)).to_contain_text(REASONS["below_threshold"])
        expect(advice.nth(2)).to_contain_text(REASONS["new_question"])
        page.fill(STATE, "word " * 300)
        decide(page)
        expect(advice.first).to_contain_text(f"Review first. {REASONS['too_long']}")


def test_a_calibrated_answer_without_a_threshold_does_not_read_as_approved(page, server):
    visit(page, server)
    page.fill(STATE, BODY["state"])
    assert server.post().json()["answers"]["team"]["x_calibrated"]
    decide(page)
    expect(page.locator(".advice").first).to_have_text(f"Review first. {REASONS['no_threshold']}")
    assert page.locator(".act").count() == 0


def test_the_form_makes_every_kind_of_question_and_a_score_reads_as_its_level(page, server):
    visit(page, server)
    add_question(page, "Is it late?", "noul").get_by_label("counts as yes").fill("Overdue")
    choice = add_question(page, "Which floor?", "choice")
    choice.get_by_label("Option 1", exact=True).fill("2")
    choice.get_by_label("Option 2", exact=True).fill("cellar")
    choice.get_by_text("Add an option").click()
    page.keyboard.insert_text("1")
    choice.get_by_label("Option 3's meaning").fill("Ground")
    choice.get_by_label("Remove option 2").click()
    score = add_question(page, "How upset?", "score")
    score.get_by_label("Id in the reply").fill("mood")
    for title, level in (("Level 1", "Calm"), ("Level 2", "Angry")):
        score.get_by_label(title, exact=True).fill(level)
    page.locator(".question summary").first.click()
    page.get_by_text("Remove this question").first.click()
    sent = decide(page)
    expected = {
        "deadline": OWN["deadline"],
        "question_3": {
            "type": "noul",
            "instructions": "Is it late?",
            "criteria": {"true": "Overdue"},
        },
        "question_4": {
            "type": "choice",
            "instructions": "Which floor?",
            "criteria": {"2": None, "1": "Ground"},
        },
        "mood": {"type": "score", "instructions": "How upset?", "criteria": ["Calm", "Angry"]},
    }
    assert json.dumps(sent["questions"]) == json.dumps(expected)
    shares = server.post(**sent).json()["answers"]["mood"]["probabilities"]
    level = "Calm" if shares["0"] > shares["1"] else "Angry"
    expect(page.locator("article strong").last).to_have_text(level)


def test_slips_in_the_form_are_named(page, server):
    def refused(text):
        page.click("#decide")
        expect(page.locator("#error")).to_contain_text(text)

    visit(page, server)
    editor = add_question(page, "Which floor?", "choice")
    refused("“question_3” has no options")
    editor.get_by_label("Option 1's meaning").fill("Ground")
    refused("an option without a name")
    for title in ("Option 1", "Option 2"):
        editor.get_by_label(title, exact=True).fill("top")
    refused("the option “top” twice")
    editor.get_by_label("Id in the reply").fill("team")
    refused("Two questions have the id “team”")
    page.select_option("#mode", "json")
    page.fill(STATE, '{"open": ')
    refused("The state is not JSON")


def test_slips_in_pasted_questions_are_named_and_change_nothing(page, server):
    one = '"type": "noul", "instructions": "Late?"'
    slips = {
        '{"a": {"type": "noul", "instructions": "Late?", "critera": {}}}': '"critera" is not one',
        f'{{"a": {{{one}, "b": {{{one}}}}}}}': 'Question “a”: "b" is not one',
        f'{{"a": {{{one}}}, "a": {{{one}}}}}': '"a" appears twice',
        f'{{"a": {{{one}, "criteria": {{"ture": "x"}}}}}}': 'not "ture"',
        f'{{"a": {{{one}}}': "This is not JSON",
    }
    visit(page, server)
    for text, message in slips.items():
        paste(page, text)
        expect(page.locator("#paste-error")).to_contain_text(message)
    assert decide(page)["questions"] == OWN


def test_markup_stays_text(page, server):
    visit(page, server)
    questions = {
        MARKUP: {"type": "choice", "criteria": {MARKUP: None}},
        "__proto__": {"type": "score", "instructions": MARKUP, "criteria": [MARKUP]},
    }
    page.fill(STATE, MARKUP)
    use(page, questions)
    assert decide(page)["questions"] == questions
    assert page.inner_text("#answers").count(MARKUP) == 7
    assert MARKUP in page.inner_text("#snippet")
    paste(page, json.dumps({MARKUP: {"type": "other"}}))
    expect(page.locator("#paste-error")).to_contain_text(f"{MARKUP}”, type: expected noul")
    assert page.locator("body img, body script").count() == 0


def test_a_model_of_columns_gets_its_fields_and_its_structured_question_stays_trained(page, model):
    states = [{"body": "Hi", "2": 7, "note": "x"}] * 10 + [{"body": "Hi", "2": 7}] * 10
    known = dict(model.manifest.questions)
    known["team"] = replace(
        known["team"], question=Choice({"9": 1.0, "1": []}, {"2": {"a": 1}, "1": None})
    )
    manifest = replace(model.manifest, shape=infer_shape(states), questions=known)
    with serving(model.with_manifest(manifest, model.ood)) as server:
        visit(page, server)
        page.get_by_label("body", exact=True).fill('Two\n"lines"')
        page.get_by_label("2", exact=True).fill("12")
        assert list(decide(page)["state"].items()) == [("body", 'Two\n"lines"'), ("2", 12)]
        expect(page.locator(".notes")).to_contain_text(["x_reason: no_threshold"] * 2)


def test_a_reload_keeps_what_was_typed_and_an_edit_takes_the_answers_away(page, server):
    visit(page, server)
    page.fill(STATE, "Kept")
    add_question(page, "Is it kept?", "noul")
    before = decide(page)
    page.reload()
    assert decide(page) == before
    page.fill(STATE, "Changed")
    expect(page.locator("article")).to_have_count(0)
    page.click("#restore")
    assert decide(page) == BODY | {"state": "Changed", "questions": OWN}


def test_work_under_way_shows_and_an_edit_drops_its_answers(page, gated):
    server, gate = gated
    visit(page, server)
    page.click("#decide")
    expect(page.locator("#decide")).to_have_text("Deciding…")
    expect(page.locator("#busy")).to_be_visible()
    assert gate.reached.wait(PATIENCE)
    page.fill(STATE, "Another")
    expect(page.locator("#busy")).to_be_hidden()
    wait_until(lambda: server.metric("rlcd_requests_total", status="499"))
    assert page.locator("article").count() == 0 and page.is_hidden("#error")


def test_a_missing_key_a_wrong_key_and_a_stopped_server_are_told_apart(page, model):
    with serving(model, Access(KEY)) as server:
        page.goto(server.url)
        expect(page.locator("#trouble")).to_contain_text("needs its API key")
        for wrong in ("guess", "schlüssel→"):
            page.fill("#key", wrong)
            page.keyboard.press("Enter")
            expect(page.locator("#trouble")).to_contain_text("did not accept this API key")
        page.fill("#key", KEY)
        page.keyboard.press("Enter")
        page.fill(STATE, "Anyone there?")
        assert KEY not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    page.click("#decide")
    expect(page.locator("#error")).to_contain_text("Check that rlcd serve is running")


def test_on_a_phone_nothing_is_cut_and_the_answers_come_into_view(page, server):
    page.set_viewport_size({"width": 360, "height": 600})
    visit(page, server)
    page.locator(".question summary").first.click()
    add_question(page, "long" * 40, "noul")
    decide(page)
    expect(page.locator("article").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize(
    ("language", "program"), [("curl", ["sh", "-c"]), ("python", [sys.executable, "-c"])]
)
def test_the_copied_call_sends_what_was_typed_and_holds_no_key(page, keyed, language, program):
    if language == "curl" and not shutil.which("curl"):
        pytest.skip("needs curl")
    state = {"2": SHELL, "1": [True, None, 2**63 + 1]}
    questions = {SHELL: {"type": "choice", "criteria": {SHELL: None, "a/b": None}}}
    page.goto(keyed.url)
    page.fill("#key", KEY)
    page.keyboard.press("Enter")
    page.select_option("#mode", "json")
    page.fill(STATE, json.dumps(state).replace("/", "\\/"))
    use(page, questions)
    page.select_option("#language", language)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    expect(page.locator("#key-note")).to_be_visible()
    code = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in code and "first" in code
    output = subprocess.check_output(
        [*program, code], env=os.environ | {"RLCD_API_KEY": KEY}, timeout=PATIENCE
    )
    body, headers = {"state": state, "questions": questions}, {"authorization": f"Bearer {KEY}"}
    assert json.loads(output) == keyed.client.post(PATH, json=body, headers=headers).json()


def test_another_sites_page_cannot_make_a_keyless_server_work(browser, server, keyed, model):
    computed = model.scheduler.tokens_computed
    refused = server.metric("rlcd_requests_total", status="403")
    script = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).then(() => 0)"
    with browser.new_page(bypass_csp=True) as page:
        page.goto(keyed.url)  # Another port is another origin.
        page.evaluate(script, [server.url + PATH, json.dumps(BODY)])
    assert server.metric("rlcd_requests_total", status="403") == refused + 1
    assert model.scheduler.tokens_computed == computed


def test_each_of_several_models_has_its_own_questions_and_draft(page, model, folder):
    with serving({"tickets": model, "plain": rlcd.load(folder, device="cpu")}) as server:
        visit(page, server)
        page.fill(STATE, "For tickets")
        assert decide(page)["model"] == "tickets"
        page.get_by_label("Model", exact=True).select_option("plain")
        expect(page.locator("#advice")).to_contain_text("no questions of its own")
        expect(page.locator("article")).to_have_count(0)
        expect(page.locator(STATE)).to_have_value("")
        page.fill(STATE, "For the other")
        page.reload()
        expect(page.locator(STATE)).to_have_value("For the other")
        assert decide(page)["model"] == "plain"
        page.get_by_label("Model", exact=True).select_option("tickets")
        expect(page.locator(STATE)).to_have_value("For tickets")
