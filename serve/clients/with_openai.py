"""OpenAI's Python client: pip install openai

OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=local python with_openai.py
"""

import os

from openai import OpenAI

team = {
    "type": "choice",
    "name": "team",
    "instructions": "Who should take this?",
    "choices": [
        {"value": "billing", "description": "Charges and refunds"},
        {"value": "technical", "description": "Faults"},
    ],
}
# The client reads this variable itself, but without it would send the input to the hosted service.
with OpenAI(base_url=os.environ["OPENAI_BASE_URL"]) as client:
    [answer] = client.decisions.create(
        model="gpt-6-luna", input="I was charged twice this month.", questions=[team]
    ).answers
print(answer.choice, {each.value: each.probability for each in answer.probabilities})
