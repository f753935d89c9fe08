"""Learn without labels, from a function that checks the model's own answers.

The job is to pick the parser for a line of text, and the check is to run that parser. Settings on
the command line go to the recipe: python examples/verify.py epochs=1
"""

import datetime
import ipaddress
import json
import random
import sys
import uuid

import rlcd

PARSERS = {
    "address": ipaddress.ip_address,
    "date": datetime.date.fromisoformat,
    "json": json.loads,
    "uuid": uuid.UUID,
}
QUESTIONS = {"parser": rlcd.Choice("Which parser reads this?", dict.fromkeys(PARSERS))}


def parses(state: str, question_id: str, answer: str) -> bool:
    try:
        PARSERS[answer](state)
    except ValueError:
        return False
    return True


def line(draw: random.Random) -> str:
    return draw.choice(
        [
            str(ipaddress.IPv4Address(draw.getrandbits(32))),
            str(datetime.date.fromordinal(draw.randint(720_000, 740_000))),
            json.dumps([draw.randint(0, 999) for _ in range(3)]),
            str(uuid.UUID(int=draw.getrandbits(128))),
        ]
    )


draw = random.Random(0)
rows = [{"state": line(draw)} for _ in range(500)]
settings = {"out": "checkpoints/parsers", "epochs": 2, "baseline_rows": 50}
settings |= dict(word.split("=", 1) for word in sys.argv[1:])
model = rlcd.train(rows, questions=QUESTIONS, verify=parses, **settings)
print(model.decide("2031-05-17"))
