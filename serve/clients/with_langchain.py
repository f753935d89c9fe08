"""LangChain: pip install langchain-typesafe==0.0.1a3

TYPESAFE_BASE_URL=http://127.0.0.1:8000 TYPESAFE_API_KEY=local python with_langchain.py
"""

import os

from langchain_typesafe import Choice, TypeSafeClassifier

team = Choice(
    instructions="Who should take this?",
    criteria={"billing": "Charges and refunds", "technical": "Faults"},
)
classifier = TypeSafeClassifier(base_url=os.environ["TYPESAFE_BASE_URL"])
result = classifier.invoke(
    {"state": "I was charged twice this month.", "questions": {"team": team}}
)
print(result.choices["team"].choice, result.choices["team"].probabilities)
