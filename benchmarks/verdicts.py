"""Write the data for the experiments on learning from verdicts.

python benchmarks/verdicts.py seed train.csv FOLDER          2 labels a class, as seed.csv
python benchmarks/verdicts.py judge train.csv FOLDER MODEL   verdicts on MODEL's other answers

The table has the columns text and category.
"""

import csv
import json
import random
import sys
from collections import Counter
from pathlib import Path

import rlcd

PART = 3000  # The verdicts that the rewards are compared on. Other training rows measure them.

command, table, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
with open(table, encoding="utf-8", newline="") as file:
    rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
draw, counts, seed, rest = random.Random(0), Counter(), [], []
draw.shuffle(rows)
for row in rows:
    counts[row[1]] += 1
    (seed if counts[row[1]] <= 2 else rest).append(row)


def write_table(name: str, rows: list[tuple[str, str]]) -> None:
    with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "category"), *rows])


def write(name: str, records: list[tuple[str, str, object]]) -> None:
    lines = (json.dumps({"state": text, key: {"category": value}}) for text, key, value in records)
    (folder / f"{name}.jsonl").write_text("\n".join(lines), encoding="utf-8")


folder.mkdir(exist_ok=True)
if command == "seed":
    write_table("seed", seed)
    sys.exit()

answers = rlcd.load(sys.argv[4]).decide_many(text for text, _ in rest)
said = [answer["category"]["choice"] for answer in answers]
verdicts = [
    (text, "feedback", {"answer": answer, "correct": answer == truth})
    for (text, truth), answer in zip(rest, said, strict=True)
]
labels = [(text, "labels", truth) for text, truth in seed]
for name, part in (("all", verdicts), ("part", verdicts[:PART])):
    write(f"{name}-verdicts", labels + part)
    right = [(text, "labels", told["answer"]) for text, _, told in part if told["correct"]]
    write(f"{name}-confirmed", labels + right)
write_table("unseen", rest[PART : PART + 1000])
# People report every wrong answer, and one right answer in five. The audit is a random 500 rows.
reported = [each for each in verdicts[500:] if not each[2]["correct"] or draw.random() < 0.2]
write("reported", labels + reported)
audit = [(text, "feedback", {"label": truth, "audited": True}) for text, truth in rest[:500]]
write("audit", audit)
