"""TypeSafe's Python SDK: pip install typesafe-sdk

TYPESAFE_BASE_URL=http://127.0.0.1:8000 TYPESAFE_API_KEY=local python sdk.py
"""

import os

from typesafe_sdk import Choice, TypeSafeClient

team = Choice(
    instructions="Who should take this?",
    criteria={"billing": "Charges and refunds", "technical": "Faults"},
)
# The SDK reads this variable itself, but without it would send the state to the hosted service.
with TypeSafeClient(base_url=os.environ["TYPESAFE_BASE_URL"], timeout=60) as client:
    response = client.system_one(state="I was charged twice this month.", questions={"team": team})
print(response.choices["team"].choice, response.choices["team"].probabilities)
