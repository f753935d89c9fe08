"""llama.cpp's server on loopback, asked as its `/v1/systemone` asks a model of type `lfm2-d1`.

A build that lacks that route still has what the route is made of: the template engine, the
tokenizer and the logits. Only the choice of labels and the softmax are done here.
"""

import itertools
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache
from string import ascii_letters, ascii_lowercase, ascii_uppercase

import httpx
import numpy as np
import pytest
from scipy.special import softmax

gguf = pytest.importorskip("gguf", reason="it is in the gguf extra")
needed = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not on the PATH")


def read_keys(folder):
    fields = gguf.GGUFReader(folder / "model.gguf").fields
    return {name: field.contents() for name, field in fields.items()}


def temperatures_in(keys):
    prefix = f"{keys['general.architecture']}.decision.temperature."
    return {k.removeprefix(prefix): v for k, v in keys.items() if k.startswith(prefix)}


@contextmanager
def serving(folder):
    keys, template = read_keys(folder), folder.with_name(f"{folder.name}.jinja")
    # The server tries its chat template on a conversation as it starts.
    decision, chat = keys["tokenizer.chat_template.systemone"], "{{ messages[0].content }}"
    template.write_text(f"{{% if state is defined %}}{decision}{{% else %}}{chat}{{% endif %}}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", folder / "model.gguf", "--chat-template-file", template]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline", "--no-warmup", "--jinja"]
    command += ["--ctx-size", "2048", "--parallel", "1", "--threads", "1", "--cache-ram", "0"]
    log = folder.with_name(f"{folder.name}.log")
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            while not _ready(client):
                assert process.poll() is None, log.read_text(errors="replace")[-2000:]
                time.sleep(0.05)
            yield Llama(client, keys)
        finally:
            process.kill()


def _ready(client):
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


class Llama:
    def __init__(self, client, keys):
        self.client, self.keys, self.temperatures = client, keys, temperatures_in(keys)
        self.tokenize = cache(self.tokenize)

    def post(self, route, **body):
        response = self.client.post(route, json=body)
        assert response.is_success, response.text
        return response.json()

    def tokenize(self, text):
        return self.post("/tokenize", content=text, add_special=False, parse_special=True)["tokens"]

    def single(self, *spellings):
        return [tokens[0] for tokens in map(self.tokenize, spellings) if len(tokens) == 1]

    def options(self, question):
        """Each option's key, description, label and the tokens that are read for it."""
        criteria = question.get("criteria") or {}
        if question["type"] == "noul":
            words = {"true": ("yes", "Yes", "YES"), "false": ("no", "No", "NO")}
            return [(key, criteria.get(key), key, self.single(*words[key])) for key in words]
        if question["type"] == "score":
            return [(str(n), text, str(n), self.single(str(n))) for n, text in enumerate(criteria)]
        wanted = ascii_uppercase if len(criteria) <= 26 else [f"{n:02}" for n in range(255)]
        wanted = list(criteria) if set(criteria) <= set(ascii_letters) else wanted
        pool = [*ascii_uppercase, *(f"{n:02}" for n in range(100)), *ascii_lowercase]
        pool += [f"#{n}" for n in range(200)]
        pool += map("".join, itertools.product(ascii_uppercase, repeat=2))
        labels = []
        for code in wanted[: len(criteria)]:
            labels.append(next(x for x in (code, *pool) if x not in labels and self.single(x)))
        pairs = zip(criteria.items(), labels, strict=True)
        return [(*option, label, self.single(label, f" {label}")) for option, label in pairs]

    def prompt(self, state, question):
        names = "key", "description", "label"
        options = [dict(zip(names, each[:3], strict=True)) for each in self.options(question)]
        given = {"state": state, "options": options}
        given |= {name: question[name] for name in ("type", "instructions")}
        messages = [{"role": "user", "content": "x"}]
        text = self.post("/apply-template", messages=messages, chat_template_kwargs=given)["prompt"]
        return self.tokenize(text)

    def probabilities(self, state, questions):
        found, size = [], len(self.keys["tokenizer.ggml.tokens"])
        for question in questions.values():
            settings = {"n_predict": 1, "n_probs": size, "cache_prompt": False}
            settings["grammar"] = 'root ::= "A"'  # It reports nothing for half a character.
            said = self.post("/completion", prompt=self.prompt(state, question), **settings)
            [position] = said["completion_probabilities"]
            logits = {each["id"]: each["logprob"] for each in position["top_logprobs"]}
            scores = [max(map(logits.get, tokens)) for *_, tokens in self.options(question)]
            shares = softmax(np.array(scores) / self.temperatures[question["type"]])
            found += list(shares[::-1] if question["type"] == "noul" else shares)
        return np.array(found)
