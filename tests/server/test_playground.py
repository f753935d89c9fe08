"""The playground, in a real browser."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.support import BODY, KEY, OWN, PATH, PATIENCE

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"
SHELL = "it's $(echo run) `echo run` $HOME \\' \"quoted\" true\n! 😀"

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
    expect(page.locator("#questions")).not_to_have_value("")


def test_it_answers_the_models_own_questions_with_nothing_from_outside(page, server):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    visit(page, server)
    assert json.loads(page.input_value("#questions")) == OWN
    page.fill("#state", BODY["state"])
    page.keyboard.press("Control+Enter")
    team = page.locator("article").first
    expect(team.locator(".tags")).to_contain_text("learned read-outcalibrated")
    expected = server.post().json()["answers"]["team"]["probabilities"].values()
    bars = team.locator("progress").evaluate_all("bars => bars.map(bar => bar.value)")
    assert bars == pytest.approx(sorted(expected, reverse=True), abs=1e-4)
    expect(page.locator("#timing")).to_contain_text(" ms")
    assert all(url.startswith(server.url) for url in fetched)


def test_markup_stays_text(page, server):
    visit(page, server)
    questions = {
        MARKUP: {"type": "choice", "criteria": {MARKUP: None}},
        "level": {"type": "score", "criteria": [MARKUP, {MARKUP: 1}]},
    }
    page.fill("#state", MARKUP)
    page.fill("#questions", json.dumps(questions))
    page.click("#decide")
    expect(page.locator("article")).to_have_count(2)
    assert page.inner_text("#answers").count(MARKUP) == 5
    assert MARKUP in page.inner_text("#snippet")
    page.fill("#questions", json.dumps({MARKUP: {"type": "other"}}))
    page.click("#decide")
    expect(page.locator("#error")).to_contain_text(f"{MARKUP}.type: expected noul")
    assert page.locator("body img, body script, article").count() == 0


def test_broken_json_is_explained(page, server):
    visit(page, server)
    page.check("#structured")
    page.fill("#state", '{"open": ')
    page.click("#decide")
    expect(page.locator("#error")).to_contain_text("The state box does not hold JSON")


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
    page.keyboard.press("Tab")
    expect(page.locator("#questions")).not_to_have_value("")
    page.check("#structured")
    page.fill("#state", json.dumps(state))
    page.fill("#questions", json.dumps(questions, indent=1).replace("/", "\\/"))
    page.select_option("#language", language)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    code = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in code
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
